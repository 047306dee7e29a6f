suites += {'speculate': files('controller_test.cpp')}
