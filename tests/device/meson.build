suites += {'device': files()}
