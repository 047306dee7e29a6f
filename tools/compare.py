#!/usr/bin/env python3
"""Times ntx beside llama.cpp, on this machine's GPU and on the same files of random weights."""

import argparse
import contextlib
import ctypes
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

GIB = 1 << 30


@dataclass(frozen=True)
class Workload:
    name: str
    size: str
    type: str
    prompt: int = 0
    decode: int = 0  # If there are any, only these tokens are timed.
    vram_gib: int | None = None  # The rest of the card is held by this program.


WORKLOADS = [
    Workload("8b-decode", "8b", "Q4_K_M", decode=128),
    Workload("8b-decode-8192", "8b", "Q4_K_M", prompt=8192, decode=128),
    Workload("8b-q8-decode", "8b", "Q8_0", decode=128),
    Workload("70b-decode", "70b", "Q4_K_M", decode=32),
    Workload("8b-prompt-8", "8b", "Q4_K_M", prompt=8),
    Workload("8b-prompt-32", "8b", "Q4_K_M", prompt=32),
    Workload("8b-prompt-512", "8b", "Q4_K_M", prompt=512),
    Workload("70b-24g-prompt-2048", "70b", "Q4_K_M", prompt=2048, vram_gib=24),
    Workload("mixtral-decode", "mixtral-8x7b", "Q4_K_M", decode=128),
    Workload("mixtral-prompt-512", "mixtral-8x7b", "Q4_K_M", prompt=512),
    Workload("qwen3-moe-decode", "qwen3-30b-a3b", "Q4_K_M", decode=128),
    Workload("qwen3-moe-prompt-512", "qwen3-30b-a3b", "Q4_K_M", prompt=512),
]


@dataclass(frozen=True)
class Result:
    """In tokens a second, each the median of its runs."""

    workload: str
    llama_cpp: float
    llama_cpp_flags: str
    ntx_sm_80: float
    ntx: float


class FailureError(Exception):
    """Its text names the cause."""


class OutOfMemoryError(FailureError):
    """A program found the GPU full."""


class Gpu:
    """The first GPU, through the driver's own library."""

    def __init__(self) -> None:
        try:
            self.driver = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise FailureError(f"no NVIDIA driver is installed: {error}") from error
        context = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self.driver, function)(*arguments):
            raise FailureError(f"{function} failed with CUDA error {status}")

    def name(self) -> str:
        text = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", text, len(text), 0)
        return text.value.decode()

    def free_bytes(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value

    @contextlib.contextmanager
    def limited_to(self, gib: int | None) -> Iterator[None]:
        excess = 0 if gib is None else self.free_bytes() - gib * GIB
        address = ctypes.c_uint64()
        if excess > 0:
            self.call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(excess))
        try:
            yield
        finally:
            if excess > 0:
                self.call("cuMemFree_v2", address)


def run(command: list[object], variables: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    print(*(f"{name}={value}" for name, value in (variables or {}).items()), *words, file=sys.stderr, flush=True)
    environment = os.environ | (variables or {})
    try:
        done = subprocess.run(words, capture_output=True, errors="replace", check=False, env=environment)
    except OSError as error:
        raise FailureError(f"cannot run {words[0]}: {error.strerror}") from error
    if done.returncode != 0:
        kind = OutOfMemoryError if "out of memory" in done.stderr else FailureError
        raise kind(f"{words[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def run_json(command: list[object], variables: dict[str, str] | None = None) -> Any:
    try:
        return json.loads(run(command, variables))
    except json.JSONDecodeError as error:
        raise FailureError(f"{command[0]} did not print JSON: {error}") from error


def model_file(args: argparse.Namespace, work: Workload) -> Path:
    path = Path(args.models) / f"{work.size}-{work.type}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        run([args.tools / "ntx-synth", work.size, "--type", work.type, "-o", path])
    return path


def time_ntx(args: argparse.Namespace, work: Workload, model: Path, isa: str) -> float:
    command = [args.tools / "ntx-bench", "-m", model, "--device", "cuda", "--json", "-r", args.repetitions]
    command += ["-p", work.prompt, "-n", work.decode, *([] if work.vram_gib else ["--tier", "resident"])]
    return float(run_json(command, {"NTX_CUDA_ISA": isa})["decode_tok_s" if work.decode else "prompt_tok_s"])


def llama_bench(command: list[object]) -> float:
    reports = run_json(command)
    try:
        (report,) = reports
        if "CUDA" not in report["backends"] or not report["gpu_info"]:
            raise FailureError(f"{command[0]} did not use a GPU through CUDA")
        return float(statistics.median(report["samples_ts"]))
    except (KeyError, TypeError, ValueError) as error:
        raise FailureError(f"{command[0]} did not print llama-bench's report of one test: {error!r}") from error


def time_llama_cpp(args: argparse.Namespace, work: Workload, model: Path) -> tuple[float, str]:
    """Its best speed, and the flags that placed the weights for that."""
    # Without -v it does not say why it failed.
    command = [args.llama_bench, "-m", model, "-v", "-fa", 1, "-o", "json", "-r", args.repetitions, "-n", work.decode]
    command += ["-p", 0, "-d", work.prompt] if work.decode else ["-p", work.prompt, "-ub", max(work.prompt, 512)]
    if not work.vram_gib:
        return llama_bench([*command, "-ngl", 99]), "-ngl 99"
    results = []
    layers = args.gpu_layers
    # Without its mapping, it keeps the other layers in pinned memory.
    for mapping in (1, 0):
        while True:
            flags = f"-ngl {layers} -mmp {mapping}"
            try:
                results.append((llama_bench([*command, *flags.split()]), flags))
                break
            except OutOfMemoryError:
                if layers == 0:
                    raise
                layers -= 1
    return max(results)


def compare(args: argparse.Namespace, gpu: Gpu, work: Workload) -> Result | None:
    model = model_file(args, work)
    if not work.vram_gib and model.stat().st_size + 2 * GIB > gpu.free_bytes():
        print(f"SKIPPED: {work.name}, since {model.name} does not fit the GPU", file=sys.stderr)
        return None
    if work.vram_gib and gpu.free_bytes() < work.vram_gib * GIB:
        print(f"NOTE: {work.name} gets only the {gpu.free_bytes() / GIB:.1f} GiB that are free", file=sys.stderr)
    with gpu.limited_to(work.vram_gib):
        peer = time_llama_cpp(args, work, model)
        return Result(work.name, *peer, time_ntx(args, work, model, "sm_80"), time_ntx(args, work, model, ""))


def table_row(result: Result) -> str:
    ours = (f"{speed:,.1f} ({speed / result.llama_cpp:.2f}x)" for speed in (result.ntx_sm_80, result.ntx))
    return f"| {result.workload} | {result.llama_cpp:,.1f} ({result.llama_cpp_flags}) | {' | '.join(ours)} |"


def parse_arguments() -> argparse.Namespace:
    names = [work.name for work in WORKLOADS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", type=Path, help="a llama-bench that was built with CUDA")
    parser.add_argument("--models", type=Path, required=True, help="a folder for the models, which take 103 GB")
    parser.add_argument("--tools", type=Path, default=Path(__file__).resolve().parent.parent / "build/tools")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--gpu-layers", type=int, default=45, help="llama.cpp's first try in 24 GiB (default: 45)")
    parser.add_argument("-r", "--repetitions", type=int, default=5)
    parser.add_argument("--json", action="store_true", help="print one JSON value instead of a table")
    args = parser.parse_args()
    if args.repetitions < 1 or args.gpu_layers < 0:
        parser.error("--repetitions must be at least 1, and --gpu-layers at least 0")
    for program in (args.llama_bench, args.tools / "ntx-bench", args.tools / "ntx-synth"):
        if not program.is_file() or not os.access(program, os.X_OK):
            parser.error(f"{program} is not a program")
    args.llama_bench, args.tools = args.llama_bench.absolute(), args.tools.absolute()
    return args


def main() -> int:
    args = parse_arguments()
    results = []
    try:
        gpu = Gpu()
        if not args.json:
            print(f"| tok/s on {gpu.name()} | llama.cpp | ntx, sm_80 path | ntx |\n|---|---|---|---|")
        for work in WORKLOADS:
            if work.name in args.only and (result := compare(args, gpu, work)):
                results.append(asdict(result))
                print(table_row(result), file=sys.stderr if args.json else sys.stdout, flush=True)
        if args.json:
            print(json.dumps({"gpu": gpu.name(), "results": results}, indent=2))
    except (FailureError, OSError) as error:
        print(f"compare: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
