suites += {'model': files()}
