stock_formats = [
  'f32', 'f16', 'bf16',
  'q4_0', 'q4_1', 'q5_0', 'q5_1', 'q8_0',
  'q2_k', 'q3_k', 'q4_k', 'q5_k', 'q6_k',
  'iq4_nl', 'iq4_xs',
]

# One unit for each format and device: the linker takes from the archive only those that an engine names.
ntx_sources = files('engine.cpp', 'nvme.cpp')
subdir('cpu')
subdir('cuda')

libntx = static_library('ntx', ntx_sources, include_directories: ntx_includes, dependencies: ntx_dependencies, install: true)
