"""io::Nvme and ntx-nvme against QEMU's controller and IOMMU. Takes ntx-nvme, ntx-run, ntx-synth and test-io."""

import os
import sys
import tempfile
from pathlib import Path

import disks
from guest import Guest, UnavailableError, output_of

SKIPPED = 77
MODEL = "serial=model,addr=04.0"


def run_all(folder, guest, synth):
    output_of(synth, "tiny", "-o", folder / "model.gguf")
    output_of(synth, "tiny", "--shards", 2, "-o", folder / "parts.gguf")
    files = [folder / "model.gguf", *sorted(folder.glob("parts-*"))]

    # Large commands need chained lists. Blocks of 1 KiB start extents in the middle of pages.
    for sector, block, limit in [(4096, 4096, 10), (512, 1024, 3)]:
        image = disks.model_disk(folder / "model.img", files, sector, block)
        controller = f"{MODEL},mdts={limit},logical_block_size={sector},physical_block_size={sector}"
        variables = f"RAW_SECTOR={disks.RAW_START // sector}"
        guest.run("round_trip.sh", [(image, controller)], variables=variables)

    rule = folder / "error.conf"
    damaged = disks.sector_of(image, "model.gguf", 600_000, block)
    rule.write_text(f'[inject-error]\nevent = "read_aio"\nerrno = "5"\nsector = "{damaged}"\n')
    drives = [
        (f"blkdebug:{rule}:{image}", MODEL),
        (disks.busy_disk(folder / "busy.img"), "serial=busy,addr=05.0"),
        (disks.plain_disk(folder / "plain.img"), "serial=plain,addr=06.0"),
        (disks.plain_disk(folder / "twin0.img"), "serial=twin0,addr=07.0,multifunction=on"),
        (disks.plain_disk(folder / "twin1.img"), "serial=twin1,addr=07.1"),
    ]
    guest.run("refusals.sh", drives)
    guest.run("no_iommu.sh", [(image, MODEL)], iommu=False)


def main():
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    nvme, run, synth, tests = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        try:
            guest = Guest(Path(folder), [nvme, run, tests])
        except UnavailableError as error:
            print(f"SKIPPED: the NVMe guests: {error}")
            return 1 if os.environ.get("NTX_TEST_NVME") == "required" else SKIPPED
        run_all(Path(folder), guest, synth)
    return 0


if __name__ == "__main__":
    sys.exit(main())
