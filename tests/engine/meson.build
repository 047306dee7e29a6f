suites += {'engine': files('custom_policy_test.cpp', 'forward_test.cpp', 'harness.cpp', 'placement_test.cpp')}
