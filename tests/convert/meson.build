suites += {'convert': files()}
