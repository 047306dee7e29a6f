suites += {'text': files('real_vocabulary_test.cpp', 'text_stream_test.cpp', 'tokenizer_test.cpp')}
