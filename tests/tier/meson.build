suites += {'tier': files('policy_test.cpp')}
