#!/usr/bin/env python3
"""Times ntx beside llama.cpp, on this machine's GPU and on the same files of random weights."""

import argparse
import contextlib
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from compare_workloads import WORKLOADS, Workload
from harness import (
    CACHED_TOKENS,
    GIB,
    FailureError,
    Gpu,
    OutOfMemoryError,
    exit_status,
    fits_in,
    make_parser,
    model_file,
    parse,
    require_programs,
    run,
    run_json,
    thread_flags,
)

MOST_TRIES = 8  # To fit a mixture of experts. Each loads the model.
# llama-bench cannot use the expert cache. The high temperature stands in for its random tokens.
COMPLETION = "-fit off -c 1024 -no-cnv -p w1 --ignore-eos --temp 100 --top-k 0 --top-p 1 --min-p 0 -lv 4"


@dataclass(frozen=True)
class Timing:
    speed: float
    flags: str = ""  # Those that placed the weights.
    hit_rate: float | None = None  # Of the experts in VRAM.


@dataclass
class Result:
    """In tokens a second. llama.cpp has a best speed only if each of its ways to run has worked."""

    workload: str
    llama_cpp: float | None = None
    llama_cpp_flags: str = ""
    llama_cpp_runs: list[Timing] = field(default_factory=list)
    ntx_sm_80: float | None = None
    ntx: float | None = None
    hit_rate: float | None = None
    errors: list[str] = field(default_factory=list)
    seconds: int = 0

    @contextlib.contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (FailureError, OSError) as error:
            self.errors.append(str(error))
            print(f"FAILED: {self.workload}: {error}", file=sys.stderr, flush=True)


def time_ntx(args: argparse.Namespace, work: Workload, model: Path, isa: str) -> Timing:
    runs, tokens = (1, CACHED_TOKENS) if work.offload and work.offload.cache_mib else (args.repetitions, work.decode)
    command = [args.tools / "ntx-bench", "-m", model, "--device", "cuda", "--json", "-r", runs]
    command += ["-p", work.prompt, "-n", tokens, *thread_flags(work)]
    command += ["-c", max(work.prompt + tokens, 1024)] if work.offload else ["--tier", "resident"]
    report, phase = run_json(command, {"NTX_CUDA_ISA": isa}), "decode" if work.decode else "prompt"
    experts = report[f"{phase}_experts"]
    return Timing(report[f"{phase}_tok_s"], hit_rate=experts["hit_rate"]["vram"] if experts else None)


def llama_bench(command: Sequence[object], flags: str) -> Timing:
    reports = run_json([*command, *flags.split()])
    try:
        (report,) = reports
        if "CUDA" not in report["backends"] or not report["gpu_info"]:
            raise FailureError(f"{command[0]} did not use a GPU through CUDA")
        return Timing(float(statistics.median(report["samples_ts"])), flags)
    except (KeyError, TypeError, ValueError) as error:
        raise FailureError(f"{command[0]} did not print llama-bench's report of one test: {error!r}") from error


def llama_completion(command: Sequence[object], flags: str) -> Timing:
    # It exits without waiting for the thread that writes its log, so a busy machine can lose the last lines.
    for _ in range(2):
        log = run([*command, *flags.split()]).stderr
        # Unlike the total time, this leaves sampling out.
        if speed := re.search(r"eval time =.* runs .*?([\d.]+) tokens per second", log):
            hits = re.search(r"ubatch <= 8: .*hit rate = ([\d.]+)%", log)
            return Timing(float(speed[1]), flags, float(hits[1]) / 100 if hits else None)
    raise FailureError(f"{command[0]} did not print its eval time")


def first_that_fits(sizes: Sequence[int], measure: Callable[[int], Timing]) -> tuple[int, Timing]:
    for size in sizes[:-1]:
        with contextlib.suppress(OutOfMemoryError):
            return size, measure(size)
    return sizes[-1], measure(sizes[-1])


def free_ram() -> int:
    return int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) << 10


def time_llama_cpp(args: argparse.Namespace, work: Workload, model: Path) -> Iterator[Timing]:
    """Its static split, and then its expert cache with and without a share for the CPU."""
    # Without -v it does not say why it failed.
    command = [args.llama_bench, "-m", model, "-v", "-fa", "on", "-o", "json", "-r", args.repetitions]
    batch = min(max(work.prompt, 512), 4096)
    command += ["-p", 0, "-d", work.prompt] if work.decode else ["-p", work.prompt, "-b", batch, "-ub", batch]
    command += ["-n", work.decode, *thread_flags(work)]
    if not (offload := work.offload):
        yield llama_bench(command, "-lm none -ngl 99")
        return
    # It is fastest with a pinned copy of the weights. A model in /dev/shm may leave no room for one.
    load = "-lm none" if model.stat().st_size + 2 * GIB <= free_ram() else "-lm mmap"
    if offload.gpu_layers:
        split, layers = "-ngl", range(offload.gpu_layers if args.gpu_layers is None else args.gpu_layers, -1, -1)
    else:
        split, layers = "-ngl 99 -ncmoe", range(offload.cpu_moe_layers, offload.cpu_moe_layers + MOST_TRIES)
    yield first_that_fits(layers, lambda count: llama_bench(command, f"{load} {split} {count}"))[1]
    if not offload.cache_mib:
        return
    completion = [args.llama_bench.with_name("llama-completion"), "-m", model, "-fa", "on", *thread_flags(work)]
    completion += ["-n", CACHED_TOKENS, *COMPLETION.split()]

    def cached(mib: int, share: float) -> Timing:
        return llama_completion(completion, f"{load} -ngl 99 -cmoe --moe-cache-mib {mib} --moe-cache-cpu-share {share}")

    sizes = [offload.cache_mib * (100 - 4 * step) // 100 for step in range(MOST_TRIES)]
    size, timing = first_that_fits(sizes, lambda mib: cached(mib, 0))
    yield timing
    yield first_that_fits(sizes[sizes.index(size) :], lambda mib: cached(mib, 0.5))[1]


def compare(args: argparse.Namespace, gpu: Gpu, work: Workload, model: Path) -> Result:
    result, start = Result(work.name), time.monotonic()
    gib = work.offload.vram_gib if work.offload else None
    if gib and gpu.free_bytes() < gib * GIB:
        print(f"NOTE: {work.name} gets only the {gpu.free_bytes() / GIB:.1f} GiB that are free", file=sys.stderr)
    with result.noting_failure(), gpu.limited_to(gib):
        with result.noting_failure():
            for timing in time_llama_cpp(args, work, model):
                print(f"llama.cpp: {timing.speed:,.1f} tok/s", file=sys.stderr, flush=True)
                result.llama_cpp_runs.append(timing)
            best = max(result.llama_cpp_runs, key=lambda timing: timing.speed)
            result.llama_cpp, result.llama_cpp_flags = best.speed, best.flags
        ours = time_ntx(args, work, model, "sm_80")
        result.ntx_sm_80, result.hit_rate = ours.speed, ours.hit_rate
        if not args.only_sm_80:
            result.ntx = time_ntx(args, work, model, "").speed
    result.seconds = round(time.monotonic() - start)
    return result


def compare_all(args: argparse.Namespace, gpu: Gpu) -> Generator[Result, None, None]:
    for model in dict.fromkeys(work.model for work in args.workloads):
        works = [work for work in args.workloads if work.model == model]
        making = Result(model.shape)
        with contextlib.ExitStack() as cleanup:
            with making.noting_failure():
                path = cleanup.enter_context(model_file(args, model))
            for work in works:
                if making.errors:
                    yield Result(work.name, errors=making.errors)
                elif not work.offload and not fits_in(gpu, path):
                    print(f"SKIPPED: {work.name}, since its model does not fit the GPU", file=sys.stderr)
                else:
                    yield compare(args, gpu, work, path)


def table_row(result: Result) -> str:
    def cell(speed: float | None, remark: str | None) -> str:
        if speed is None:
            return ""
        return f"{speed:,.1f} ({remark})" if remark else f"{speed:,.1f}"

    cells = [result.workload + (" (failed)" if result.errors else ""), cell(result.llama_cpp, result.llama_cpp_flags)]
    for speed in (result.ntx_sm_80, result.ntx):
        cells.append(cell(speed, f"{speed / result.llama_cpp:.2f}x" if speed and result.llama_cpp else None))
    cells.append("" if result.hit_rate is None else f"{result.hit_rate:.0%}")
    return f"| {' | '.join(cells)} |"


def report(args: argparse.Namespace, gpu: Gpu) -> bool:
    """Prints and saves each row as it comes. Returns whether all have worked."""
    results = []
    if not args.json:
        print(f"| tok/s on {gpu.name()} | llama.cpp | ntx, sm_80 path | ntx | ntx's hits in VRAM |", flush=True)
        print("|---" * 5 + "|", flush=True)
    with open(args.save, "a") as saved, contextlib.closing(compare_all(args, gpu)) as rows:
        for result in rows:
            results.append(asdict(result))
            print(table_row(result), file=sys.stderr if args.json else sys.stdout, flush=True)
            print(json.dumps({"version": 1, "gpu": gpu.name()} | results[-1]), file=saved, flush=True)
    if args.json:
        print(json.dumps({"gpu": gpu.name(), "results": results}, indent=2))
    return not any(result["errors"] for result in results)


def parse_arguments(words: Sequence[object]) -> argparse.Namespace:
    parser = make_parser(__doc__, WORKLOADS)
    parser.add_argument("llama_bench", type=Path, help="built with CUDA, and with llama-completion beside it")
    parser.add_argument("--only-sm-80", action="store_true", help="time ntx only on the path that RTX cards run")
    parser.add_argument("--gpu-layers", type=int, help="llama.cpp's first try for an offloaded dense model")
    parser.add_argument("--json", action="store_true", help="print one JSON value instead of a table")
    parser.add_argument("--save", default=os.devnull, metavar="FILE", help="append each row to it, as a line of JSON")
    args = parse(parser, WORKLOADS, words)
    if (args.gpu_layers or 0) < 0:
        parser.error("--gpu-layers must be at least 0")
    args.llama_bench = args.llama_bench.absolute()
    peers = [args.llama_bench]
    if any(work.offload and work.offload.cache_mib for work in args.workloads):
        peers.append(args.llama_bench.with_name("llama-completion"))
    require_programs(parser, args.tools, *peers)
    return args


if __name__ == "__main__":
    sys.exit(exit_status(report, parse_arguments(sys.argv[1:])))
