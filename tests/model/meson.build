suites += {'model': files('kv_cache_test.cpp')}
