suites += {'io': files()}
