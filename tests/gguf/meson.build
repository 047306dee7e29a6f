suites += {'gguf': files('metadata_test.cpp', 'reader_test.cpp', 'writer_test.cpp')}
