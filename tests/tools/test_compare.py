"""tools/compare.py, with a stand-in for llama-bench."""

import argparse
import importlib.util
import sys
from pathlib import Path

import pytest

from programs import execute

SCRIPT = Path(__file__).resolve().parents[2] / "tools/compare.py"
STAND_IN = """#!{python}
import json, sys
layers = int(sys.argv[sys.argv.index("-ngl") + 1])
if 42 < layers < 99:
    sys.exit("cudaMalloc failed: out of memory")
open(sys.argv[0] + ".arguments", "w").write(" ".join(sys.argv[1:]))
print(json.dumps([{{"backends": "{backend}", "gpu_info": "A GPU", "samples_ts": [1, 90, 20 + sys.argv[-2:].count("0")]}}]))
"""


@pytest.fixture(scope="module")
def compare():
    spec = importlib.util.spec_from_file_location("compare", SCRIPT)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def time_stand_in(compare, folder, name, backend="CUDA"):
    program = folder / "llama-bench"
    program.write_text(STAND_IN.format(python=sys.executable, backend=backend))
    program.chmod(0o755)
    (work,) = (work for work in compare.WORKLOADS if work.name == name)
    args = argparse.Namespace(llama_bench=program, repetitions=3, gpu_layers=45)
    return compare.time_llama_cpp(args, work, Path("model")), (folder / "llama-bench.arguments").read_text()


def test_the_peer_gets_as_many_layers_as_fit_and_one_batch(compare, tmp_path):
    result, arguments = time_stand_in(compare, tmp_path, "70b-24g-prompt-2048")
    assert result == (21, "-ngl 42 -mmp 0")
    assert "-fa 1" in arguments
    assert "-n 0 -p 2048 -ub 2048" in arguments


def test_a_prompt_before_decoding_is_only_depth(compare, tmp_path):
    result, arguments = time_stand_in(compare, tmp_path, "8b-decode-8192")
    assert result == (20, "-ngl 99")
    assert "-n 128 -p 0 -d 8192" in arguments


def test_a_peer_without_cuda_is_refused(compare, tmp_path):
    with pytest.raises(compare.FailureError, match="did not use a GPU"):
        time_stand_in(compare, tmp_path, "8b-decode", backend="BLAS")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo []", "report of one test"),
        ("echo hello", "did not print JSON"),
        ("echo bad file >&2; exit 1", "bad file"),
    ],
)
def test_another_failure_is_named(compare, tmp_path, script, cause):
    program = tmp_path / "llama-bench"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    with pytest.raises(compare.FailureError, match=cause):
        compare.llama_bench([program])


def test_a_missing_peer_is_wrong_usage(tmp_path):
    result = execute(sys.executable, SCRIPT, tmp_path / "absent", "--models", tmp_path, status=2)
    assert b"absent is not a program" in result.stderr
