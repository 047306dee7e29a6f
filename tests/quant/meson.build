suites += {'quant': files()}
