# shellcheck shell=dash
# Map, unmount, bind, generate, restore, mount.
load vfio_pci vfio_iommu_type1
drive=0000:00:04.0
device=$(disk model)
tokens() { ntx-run --device cpu -c 64 -p Hello -n 12 -s 1 --ignore-eos --json "$@" 2>/tmp/said | grep -o '"token_ids":[^]]*'; }

mount "${device}p1" /mnt
expected=$(tokens -m /mnt/model.gguf --io pread)
gives 0 /maps/model.gguf.map ntx-nvme map /mnt/model.gguf -o /maps
same "the model is fragmented" "$(awk '/extents/ { print ($4 > 20) }' /tmp/said)" 1
gives 0 parts-00002-of-00002.gguf.map ntx-nvme map /mnt/parts-00001-of-00002.gguf -o /maps
gives 0 /maps/raw ntx-nvme map "$device" --lba "$RAW_SECTOR" -o /maps/raw
gives 1 "not a GGUF file" ntx-nvme map "$device" --lba "$((RAW_SECTOR + 1))" -o /maps/none
gives 2 "would lie on the drive itself" ntx-nvme map /mnt/model.gguf -o /mnt
gives 1 "is not on ext4 or XFS" ntx-nvme map /bin/ntx-run -o /maps
gives 1 "exists, and is not a map" ntx-nvme map /mnt/model.gguf -o /variables

# The conformance suite's files. One has a hole, and space that is reserved but holds another file's old bytes.
export NTX_TEST_NVME_FILES=/mnt NTX_TEST_NVME_MAPS=/maps
gives 0 SUCCESS test-io --no-skip -tc='*files for a bound drive'
for file in first second sparse; do gives 0 "/maps/$file" ntx-nvme map "/mnt/$file" -o "/maps/$file"; done
gives 0 /maps/reserved ntx-nvme map /mnt/reserved -o /maps/reserved

# One byte changes after the map is made.
cp /mnt/model.gguf /mnt/stale.gguf
ntx-nvme map /mnt/stale.gguf -o /maps >/dev/null 2>&1
printf 'changed!' | dd of=/mnt/stale.gguf bs=1 seek=500001 conv=notrunc 2>/dev/null
cp /maps/model.gguf.map /mnt

# These keep their sectors' bytes, but not their names.
for file in replaced deleted renamed; do
  cp /mnt/model.gguf "/mnt/$file"
  gives 0 "/maps/$file" ntx-nvme map "/mnt/$file" -o "/maps/$file"
done
echo another >/mnt/new
mv /mnt/new /mnt/replaced
mv /mnt/renamed /mnt/renamed.old
rm /mnt/deleted

gives 1 "is mounted on /mnt" ntx-nvme bind -y "$device"
gives 1 "is mounted on /mnt" ntx-nvme check "$drive"
gives 1 "it is bound to nvme, not to vfio-pci" ntx-run --device cpu -m /maps/model.gguf.map --io nvme -p a
umount /mnt
before=$(md5sum <"$device")

gives 0 "nothing needs it" ntx-nvme check
gives 0 "nothing has changed" ntx-nvme bind --dry-run /maps/model.gguf.map
gives 1 "not confirmed" ntx-nvme bind "$drive"
same "it is still the kernel's" "$(driver $drive)" nvme
echo yes | ntx-nvme bind --user guest "$drive"
same "it is bound" "$(driver $drive)" vfio-pci
same "the user has it" "$(stat -c %u /dev/vfio/[0-9]*)" 1000

same "resident tokens" "$(tokens -m /maps/model.gguf.map --io nvme)" "$expected"
same "streamed tokens" "$(tokens -m /maps/model.gguf.map --io nvme --tier streaming)" "$expected"
said "NVMe through VFIO"
same "tokens from shards" "$(tokens -m /maps/parts-00001-of-00002.gguf.map --io nvme --tier streaming)" "$expected"
same "tokens from a raw start" "$(tokens -m /maps/raw --io nvme-gpu --tier streaming)" "$expected"
said "the CPU submits them, since"
chmod -R a+rX /maps /bin
gives 0 "1 new" su guest -c "ntx-run --device cpu -c 64 -m /maps/model.gguf.map --io nvme --tier streaming -p a -n 1 --ignore-eos"
gives 1 "the map no longer matches" ntx-run --device cpu -m /maps/stale.gguf.map --io nvme -p a -n 1
for file in replaced deleted renamed; do
  gives 1 "renamed, replaced or deleted" ntx-run --device cpu -m "/maps/$file" --io nvme -p a -n 1
done
gives 0 "2 passed | 0 failed" test-io -tc='a backend<BoundNvme>,*on a bound drive'

# A program that is killed leaves the drive fit for the next.
ntx-run --device cpu -m /maps/model.gguf.map --io nvme --tier streaming -p a --ignore-eos >/tmp/text 2>/dev/null &
while [ ! -s /tmp/text ] && kill -0 $!; do sleep 0.1; done
gives 1 "a program is using it" ntx-nvme restore
gives 1 "another program" ntx-run --device cpu -m /maps/raw --io nvme -p a
kill -9 $!
wait
same "tokens after a kill" "$(tokens -m /maps/model.gguf.map --io nvme)" "$expected"

gives 0 "goes back to the kernel" ntx-nvme restore
device=$(disk model)
same "the disk is unchanged" "$(md5sum <"$device")" "$before"
mount "${device}p1" /mnt
same "tokens from the file again" "$(tokens -m /mnt/model.gguf --io pread)" "$expected"
umount /mnt
gives 0 "has bound no drive" ntx-nvme restore
