suites += {'gguf': files()}
