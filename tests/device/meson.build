suites += {'device': files('attention_test.cpp', 'device_test.cpp', 'product_test.cpp')}
