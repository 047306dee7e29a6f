"""Disk images for the guests, made without mounting anything."""

import struct
import zlib

from guest import output_of

MIB = 1 << 20
LINUX, EFI = 0x83, 0xEF
MODEL_PARTITION = (1 * MIB, 40 * MIB)
RAW_START = 42 * MIB + 4096


def write_at(image, offset, data):
    with image.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def partitioned(image, size, partitions, sector=512, filler=b"\0"):
    """`partitions` are triples of type, start and size, in bytes."""
    image.write_bytes(filler * size)
    entries = [struct.pack("<4xB3xII", kind, start // sector, length // sector) for kind, start, length in partitions]
    write_at(image, 0, (bytes(446) + b"".join(entries)).ljust(510, b"\0") + b"\x55\xaa")
    return image


def make_ext4(image, start, size, *options):
    output_of("mke2fs", "-qF", "-t", "ext4", "-E", f"offset={start},nodiscard", *options, image, f"{size // 1024}k")


def debugfs(image, commands):
    return output_of("debugfs", "-w", "-f", "-", f"{image}?offset={MODEL_PARTITION[0]}", input="\n".join(commands))


def model_disk(image, files, sector, block):
    """The first file fills the gaps between small ones, and also lies raw behind the partition."""
    partitioned(image, 48 * MIB, [(LINUX, *MODEL_PARTITION)], sector, filler=b"\xa5")
    make_ext4(image, *MODEL_PARTITION, "-b", block, "-J", "size=4")
    filler = image.with_suffix(".filler")
    filler.write_bytes(b"x" * 11 * 1024)
    commands = [f"write {filler} {index}" for index in range(120)] + [f"rm {index}" for index in range(0, 120, 2)]
    debugfs(image, commands + [f"write {file} {file.name}" for file in files])
    write_at(image, RAW_START, files[0].read_bytes())
    return image


def sector_of(image, name, offset, block):
    """In 512 bytes, as QEMU counts."""
    number = int(debugfs(image, [f"bmap {name} {offset // block}"]).split()[-1])
    return (MODEL_PARTITION[0] + number * block) // 512


def lvm_label():
    body = (struct.pack("<I", 32) + b"LVM2 001" + b"a" * 32).ljust(492, b"\0")
    checksum = zlib.crc32(body, 0xF597A6CF ^ 0xFFFFFFFF) ^ 0xFFFFFFFF
    return bytes(512) + b"LABELONE" + struct.pack("<QI", 1, checksum) + body


def raid_superblock():
    """Version 1.1, which lies at the start. Its checksum is the sum of its words."""
    block = bytearray(struct.pack("<II", 0xA92B4EFC, 1).ljust(256, b"\0"))
    block[216:220] = struct.pack("<I", 0xA92B4EFC + 1)
    return block


def busy_disk(image):
    kinds = [LINUX, LINUX, LINUX, EFI]
    partitioned(image, 10 * MIB, [(kind, (1 + 2 * index) * MIB, 2 * MIB) for index, kind in enumerate(kinds)])
    for index, signature in enumerate([lvm_label(), raid_superblock(), b"LUKS\xba\xbe\0\1"]):
        write_at(image, (1 + 2 * index) * MIB, signature)
    return image


def plain_disk(image):
    partitioned(image, 10 * MIB, [(LINUX, MIB, 8 * MIB)])
    make_ext4(image, MIB, 8 * MIB, "-L", "system")
    return image
