suites += {'text': files()}
