# shellcheck shell=dash
# A drive with a damaged sector, and drives that must not be bound.
busy=$(disk busy)
gives 1 "modprobe" ntx-nvme check
load vfio_pci vfio_iommu_type1 md_mod loop

mount -r "$(disk model)p1" /mnt && cp /mnt/model.gguf.map /maps && umount /mnt
gives 0 "gives it back" ntx-nvme bind -y /maps/model.gguf.map
gives 1 "unrecovered read error: the medium is damaged" ntx-run --device cpu -m /maps/model.gguf.map --io nvme -p a -n 1
said "model.gguf.map: cannot read at offset"

gives 1 "${busy}p1 belongs to LVM" ntx-nvme bind -y "$busy"
said "${busy}p2 belongs to RAID"
said "${busy}p3 belongs to dm-crypt"
said "${busy}p4 is a boot partition"
mkswap "${busy}p4" >/dev/null && swapon "${busy}p4"
gives 1 "${busy}p4 is in use as swap" ntx-nvme bind -y "$busy"
swapoff "${busy}p4"
gives 1 "${busy}p4 is swap" ntx-nvme bind -y "$busy"

# A member without a signature, and a root file system that is not mounted.
plain=$(disk plain)
gives 0 "nothing has changed" ntx-nvme bind --dry-run "$plain"
echo "LABEL=system / ext4 defaults 0 1" >/etc/fstab
gives 1 "holds the root or boot file system" ntx-nvme bind -y "$plain"
rm /etc/fstab
mkdir /boot && mount "${plain}p1" /boot
gives 1 "is mounted on /boot, and holds the root or boot file system" ntx-nvme bind -y "$plain"
umount /boot
losetup -o 1048576 /dev/loop0 "$plain"
gives 1 "is behind /dev/loop0" ntx-nvme bind -y "$plain"
losetup -d /dev/loop0
exec 7<"${plain}p1"
gives 1 "p1 is open in process 1" ntx-nvme bind -y "$plain"
exec 7<&-
echo "secret ${plain}p1 /dev/urandom swap" >/etc/crypttab
gives 1 "/etc/crypttab has it" ntx-nvme bind -y "$plain"
rm /etc/crypttab

# An attempt by hand has left an override behind.
echo vfio-pci >/sys/bus/pci/devices/0000:00:06.0/driver_override
gives 0 "gives it back" ntx-nvme bind -y "$plain"
gives 0 "goes back" ntx-nvme restore 00:06.0
plain=$(disk plain)

echo md9 >/sys/module/md_mod/parameters/new_array
echo none >/sys/block/md9/md/metadata_version
cat "/sys/class/block/${plain##*/}p1/dev" >/sys/block/md9/md/new_dev
gives 1 "belongs to RAID (md9)" ntx-nvme bind -y "$plain"

gives 1 "also holds 0000:00:07.1 (nvme)" ntx-nvme bind -y 00:07.0
gives 1 "is not an NVMe drive" ntx-nvme bind -y 0000:00:00.0
for address in 05.0 06.0 07.0; do same "$address is still the kernel's" "$(driver 0000:00:$address)" nvme; done
