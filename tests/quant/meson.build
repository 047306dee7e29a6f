suites += {'quant': files('formats_test.cpp', 'half_test.cpp')}
