#!/bin/busybox sh
# shellcheck shell=dash disable=SC1091
# The guest's first process: sets up, runs the test's script, and powers off.
/bin/busybox --install -s /bin
export PATH=/bin HOME=/tmp
mkdir -p /proc /sys /dev /tmp /mnt /run /etc /maps
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
echo 'guest:x:1000:1000::/tmp:/bin/sh' >/etc/passwd

load() {
  for name in "$@"; do
    for module in $(xargs <"/modules/$name.order"); do
      [ -e "/sys/module/$module/initstate" ] || insmod "/modules/$module.ko"
    done
  done
}

fail() {
  echo "FAILED: $*"
  cat /tmp/said
}

# gives STATUS TEXT COMMAND...: the command ends with that status, and says that text.
gives() {
  status=$1 text=$2
  shift 2
  "$@" >/tmp/said 2>&1 </dev/null
  ended=$?
  if [ $ended = "$status" ]; then said "$text"; else fail "$* ended with $ended"; fi
}

said() {
  if grep -q -F -e "$1" /tmp/said; then echo "ok: $1"; else fail "nothing said '$1'"; fi
}

same() {
  if [ -n "$2" ] && [ "$2" = "$3" ]; then echo "ok: $1"; else fail "$1: '$2' is not '$3'"; fi
}

driver() { basename "$(readlink "/sys/bus/pci/devices/$1/driver")"; }

# The name of the namespace with that serial number, once it and its partition are there.
disk() {
  for _ in $(seq 100); do
    for folder in /sys/block/nvme*; do
      name=${folder##*/}
      [ "$(xargs 2>/dev/null <"$folder/device/serial")" = "$1" ] && [ -b "/dev/${name}p1" ] && echo "/dev/$name" && return
    done 2>/dev/null
    sleep 0.1
  done
}

load crc32c_generic ext4 nvme
. /variables
. /test.sh
dmesg | grep 'DMAR.*fault' && fail "the drive reached for memory that was not mapped"
echo "the script ran to its end"
poweroff -f
