# Boots QEMU guests with an emulated controller and IOMMU. No device of this machine is touched.
test(
  'nvme',
  find_program('python3'),
  args: ['-B', files('run_guests.py'), programs['nvme'], programs['run'], programs['synth'], suite_programs['io']],
  suite: 'nvme',
  timeout: 900,
)
