suites += {'decode': files()}
