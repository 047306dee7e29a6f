suites += {'model': files('kv_cache_test.cpp', 'rope_test.cpp', 'speed_cache_test.cpp')}
