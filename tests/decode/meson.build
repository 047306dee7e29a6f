suites += {'decode': files('sampler_test.cpp')}
