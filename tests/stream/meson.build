suites += {'stream': files('ring_test.cpp')}
