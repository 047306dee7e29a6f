suites += {'engine': files()}
