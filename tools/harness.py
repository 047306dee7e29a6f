"""What the scripts that time ntx on a GPU share: the card, the models, the flags and the running of programs."""

import argparse
import contextlib
import ctypes
import fnmatch
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from compare_workloads import Model, Workload

GIB = 1 << 30
CACHED_TOKENS = 512  # An offloaded mixture decodes one text so long, which includes the warming of its expert cache.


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


def run(command: Sequence[object], variables: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    print(*(f"{name}={value}" for name, value in (variables or {}).items()), *words, file=sys.stderr, flush=True)
    # Out of memory, llama.cpp may abort, and would then start a debugger.
    environment = os.environ | {"GGML_NO_BACKTRACE": "1"} | (variables or {})
    try:
        done = subprocess.run(words, input="", capture_output=True, errors="replace", check=False, env=environment)
    except OSError as error:
        raise FailureError(f"cannot run {words[0]}: {error.strerror}") from error
    if done.returncode != 0:
        is_full = re.search("out of memory|resource allocation failed|CUBLAS_STATUS_ALLOC_FAILED", done.stderr)
        kind = OutOfMemoryError if is_full else FailureError
        raise kind(f"{words[0]} failed with status {done.returncode}:\n{done.stderr[-2000:]}")
    return done


def run_json(command: Sequence[object], variables: dict[str, str] | None = None) -> Any:
    try:
        return json.loads(run(command, variables).stdout)
    except json.JSONDecodeError as error:
        raise FailureError(f"{command[0]} did not print JSON: {error}") from error


@contextlib.contextmanager
def model_file(args: argparse.Namespace, model: Model) -> Iterator[Path]:
    """Makes it if need be. Only a file that is named as temporary is ever deleted."""
    path = args.models / f"{model.shape}-{model.type}.gguf"
    temporary = path.with_name(f"compare-temporary-{path.name}")
    # Those of a run that was killed would take this one's room.
    for left in set(args.models.glob("compare-temporary-*.gguf")) - {temporary}:
        left.unlink()
    if not path.exists() and not args.keep:
        path = temporary
    try:
        if not path.exists():
            args.models.mkdir(parents=True, exist_ok=True)
            run([args.tools / "ntx-synth", model.shape, "--type", model.type, *model.more, "-o", path])
        yield path
    finally:
        temporary.unlink(missing_ok=True)


def thread_flags(work: Workload) -> list[object]:
    return ["-t", min(work.offload.threads, len(os.sched_getaffinity(0)))] if work.offload else []


def fits_in(gpu: Gpu, model: Path) -> bool:
    return model.stat().st_size + 2 * GIB <= gpu.free_bytes()


def make_parser(description: str | None, works: Sequence[Workload]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, epilog=f"Workloads: {', '.join(w.name for w in works)}")
    parser.add_argument("--models", type=Path, required=True, help="a folder with room for one model, of up to 64 GB")
    parser.add_argument("--keep", action="store_true", help="keep the models for the next run")
    parser.add_argument("--tools", type=Path, default=Path(__file__).resolve().parent.parent / "build/tools")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="NAME", help="workloads, or patterns of them")
    parser.add_argument("-r", "--repetitions", type=int, default=5, help="runs, of which the median counts")
    return parser


def parse(parser: argparse.ArgumentParser, works: Sequence[Workload], words: Sequence[object]) -> argparse.Namespace:
    """For a parser from make_parser. The result also has the chosen `workloads`."""
    args = parser.parse_args([str(word) for word in words])
    if args.repetitions < 1:
        parser.error("--repetitions must be at least 1")
    named = {work.name: work for work in works}
    chosen = []
    for pattern in args.only:
        chosen += fnmatch.filter(named, pattern) or parser.error(f"{pattern} names no workload; --help lists them")
    args.workloads = [named[name] for name in dict.fromkeys(chosen)]
    args.tools = args.tools.absolute()
    return args


def require_programs(parser: argparse.ArgumentParser, tools: Path, *others: Path) -> None:
    for program in (*others, tools / "ntx-bench", tools / "ntx-synth"):
        if not program.is_file() or not os.access(program, os.X_OK):
            parser.error(f"{program} is not a program")


def exit_status(report: Callable[[argparse.Namespace, Gpu], bool], args: argparse.Namespace) -> int:
    """Runs `report`, which says whether all has worked."""
    # So that a time limit, too, ends the running program and deletes the model.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return 0 if report(args, Gpu()) else 1
    except (FailureError, OSError) as error:
        print(f"{Path(sys.argv[0]).stem}: {error}", file=sys.stderr)
        return 1
