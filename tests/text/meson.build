suites += {'text': files('chat_template_test.cpp', 'real_vocabulary_test.cpp', 'text_stream_test.cpp', 'tokenizer_test.cpp')}

if with_tools
  # For tests/tools/test_chat_templates.py.
  executable('chat-probe', 'chat_probe.cpp', dependencies: [ntx_dep, json_dep], override_options: ['optimization=1'])
endif
