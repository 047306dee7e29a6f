#!/usr/bin/env python3
"""Builds the fuzz targets with AddressSanitizer and UBSan, and runs each. Corpora and findings stay in build-fuzz."""

import argparse
import os
import re
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BUILD = ROOT / "build-fuzz"
TARGETS = sorted(source.stem for source in HERE.glob("*.cpp") if source.stem != "entry")


def build(targets, jobs):
    if not (BUILD / "build.ninja").exists():
        options = ["-Db_sanitize=address,undefined", "-Db_lundef=false", "-Doptimization=1", "-Dcuda=disabled"]
        options += ["-Dgrammar=disabled", "-Dtools=false", "-Dtests=true"]
        environment = {"CXX": "clang++-22"} | dict(os.environ)
        subprocess.run(["meson", "setup", BUILD, ROOT, *options], check=True, env=environment)
    subprocess.run(["ninja", "-C", BUILD, f"-j{jobs}", *(f"tests/fuzz/fuzz-{name}" for name in targets)], check=True)


def add_templates(corpus):
    snippets = runpy.run_path(str(ROOT / "tests/tools/jinja_snippets.py"))
    expressions = ["{{ " + line + " }}" for line in snippets["EXPRESSIONS"]]
    for number, template in enumerate(expressions + snippets["STATEMENTS"]):
        (corpus / f"snippet-{number}").write_text(template)
    if data := os.environ.get("NTX_TEST_DATA"):
        shutil.copytree(Path(data) / "templates", corpus, dirs_exist_ok=True)


def fuzz(target, seconds):
    corpus = BUILD / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    if target == "chat_template":
        add_templates(corpus)
    # No input is longer than a few kilobytes, so a large allocation is one that a count asked for.
    flags = [f"-max_total_time={seconds}", "-timeout=30", "-malloc_limit_mb=128", f"-artifact_prefix={BUILD}/{target}-"]
    log = BUILD / f"{target}.log"
    with log.open("w") as output:
        status = subprocess.run([BUILD / f"tests/fuzz/fuzz-{target}", *flags, corpus], stderr=output, check=False)
    done = re.search(r"^Done .*", log.read_text(errors="replace"), re.MULTILINE)
    passed = status.returncode == 0 and done is not None
    print(f"{target}: {done[0] if passed else f'FAILED; see {log}'}", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--seconds", type=int, default=600, help="for each target (default: 600)")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    build(args.only, args.jobs)
    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(lambda target: fuzz(target, args.seconds), args.only))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
