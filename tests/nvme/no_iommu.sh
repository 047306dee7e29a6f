# shellcheck shell=dash
# A machine whose BIOS has the IOMMU off.
load vfio_pci vfio_iommu_type1
device=$(disk model)
gives 1 "in the BIOS, turn on VT-d" ntx-nvme check
gives 1 "refusing to bind" ntx-nvme bind -y "$device"
said "it is in no IOMMU group"
same "it is still the kernel's" "$(driver 0000:00:04.0)" nvme
