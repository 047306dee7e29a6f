#!/usr/bin/env python3
"""Times how near an offloaded mixture's decode comes to the speed that its misses allow."""

import argparse
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compare_workloads import WORKLOADS, Offload, Workload
from harness import (
    CACHED_TOKENS,
    FailureError,
    Gpu,
    exit_status,
    fits_in,
    make_parser,
    model_file,
    parse,
    require_programs,
    run_json,
    thread_flags,
)

MIXTURES = [work for work in WORKLOADS if work.offload and work.offload.cache_mib]
COLUMNS = ["Resident tok/s", "Missed by a token", "CPU and PCIe", "tok/s that they allow", "tok/s", "Reached"]


@dataclass(frozen=True)
class Run:
    speed: float  # In tokens a second, like the next.
    resident: float
    missed: float  # In bytes a token.
    ceiling: float  # In bytes a second.

    @property
    def allowed(self) -> float:
        return 1 / (1 / self.resident + self.missed / self.ceiling)

    @property
    def reached(self) -> float:
        return self.speed / self.allowed


def missed_bytes(report: Any) -> float:
    found = report["decode_experts"]["bytes"]
    if found["disk"]:
        raise FailureError("some experts were read from disk, so RAM is too small for this workload")
    return float(found["ram"] / (report["decode_tokens"] * report["repetitions"]))


def joint_ceiling(report: Any) -> float | None:
    """ntx-bench measures it only if the CPU has a share."""
    rates = report["ceilings_gb_s"]
    if "host_shared" not in rates:
        return None
    return float(1e9 * max(rates["link_shared"] + rates["host_shared"], rates["link"], rates["host"]))


def measure(args: argparse.Namespace, gpu: Gpu, work: Workload, offload: Offload, model: Path) -> list[Run]:
    def bench(*flags: object, tokens: int = CACHED_TOKENS, runs: int = 1) -> Any:
        command = [args.tools / "ntx-bench", "-m", model, "--device", "cuda", "--json", "-r", runs]
        return run_json([*command, "-p", 0, "-n", tokens, "-c", 1024, *flags], {"NTX_CUDA_ISA": "sm_80"})

    resident = bench("--tier", "resident", runs=args.repetitions)["decode_tok_s"]
    threads, runs = thread_flags(work), []
    with gpu.limited_to(offload.vram_gib):
        # A process for each, since every run is to start with a cold cache.
        for _ in range(args.repetitions):
            report = bench(*threads)
            ceiling = joint_ceiling(report) or joint_ceiling(bench(*threads, "--cpu-share", 0.5, tokens=1))
            if ceiling is None:
                raise FailureError(f"{work.name} has no experts in RAM")
            runs.append(Run(report["decode_tok_s"], resident, missed_bytes(report), ceiling))
            print(f"{runs[-1]}: {runs[-1].reached:.1%}", file=sys.stderr, flush=True)
    return runs


def table_row(name: str, runs: Sequence[Run]) -> str:
    """All figures are the median run's, so that they follow from each other."""
    fractions = [run.reached for run in runs]
    run = runs[fractions.index(statistics.median_low(fractions))]
    cells = [f"{run.resident:,.0f}", f"{run.missed / 1e6:,.0f} MB", f"{run.ceiling / 1e9:.0f} GB/s"]
    cells += [f"{run.allowed:,.0f}", f"{run.speed:,.0f}"]
    return f"| {name} | {' | '.join(cells)} | {run.reached:.1%} ({min(fractions):.1%} to {max(fractions):.1%}) |"


def report(args: argparse.Namespace, gpu: Gpu) -> bool:
    """Prints each row as it comes. Returns whether all have worked."""
    print(f"| On {gpu.name()} | {' | '.join(COLUMNS)} |\n{'|---' * (1 + len(COLUMNS))}|", flush=True)
    worked = True
    for work in args.workloads:
        try:
            with model_file(args, work.model) as model:
                if fits_in(gpu, model):
                    print(table_row(work.name, measure(args, gpu, work, work.offload, model)), flush=True)
                else:
                    print(f"SKIPPED: {work.name}, since its model does not fit the GPU", file=sys.stderr)
        except (FailureError, OSError) as error:
            print(f"FAILED: {work.name}: {error}", file=sys.stderr, flush=True)
            worked = False
    return worked


def parse_arguments(words: Sequence[object]) -> argparse.Namespace:
    parser = make_parser(__doc__, MIXTURES)
    args = parse(parser, MIXTURES, words)
    require_programs(parser, args.tools)
    return args


if __name__ == "__main__":
    sys.exit(exit_status(report, parse_arguments(sys.argv[1:])))
