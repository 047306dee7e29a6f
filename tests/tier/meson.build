suites += {'tier': files()}
