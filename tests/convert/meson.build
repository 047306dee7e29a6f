suites += {'convert': files('convert_test.cpp', 'synth_test.cpp')}
