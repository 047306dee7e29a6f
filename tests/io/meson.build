suites += {'io': files('backend_test.cpp')}
