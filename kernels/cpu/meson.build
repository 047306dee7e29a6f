ntx_sources += files('attention.cpp', 'delta_net.cpp', 'device.cpp', 'instruction_set.cpp', 'lone_products.cpp', 'multiply.cpp', 'threads.cpp')
ntx_sources += files('shortlisting.cpp', 'portable/set.cpp')
if host_machine.cpu_family() == 'x86_64'
  ntx_sources += files('avx2/set.cpp', 'avx2/vnni_set.cpp', 'avx512/set.cpp')
endif
foreach format : built_formats
  ntx_sources += configure_file(input: 'format.cpp.in', output: format.to_lower() + '.cpp', configuration: {'format': format})
endforeach
