suites += {'core': files()}
