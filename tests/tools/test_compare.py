"""tools/compare.py, with stand-ins for the GPU and for the programs that it times."""

import importlib
import json
import sys
from pathlib import Path

import pytest

from mock_gpu import Gpu
from programs import execute

SCRIPT = Path(__file__).resolve().parents[2] / "tools/compare.py"
# Each call is logged with the rows that are saved and the models that are there by then.
STAND_IN = """
import glob, json, os, sys
name, flags = os.path.basename(sys.argv[0]), dict(zip(sys.argv, sys.argv[1:]))
call = {"line": " ".join([name, *sys.argv[1:]]), "rows": len(open("rows").readlines()), "models": glob.glob("models/*")}
print(json.dumps(call), file=open("calls", "a"))
if os.environ.get("FAILING", "nothing") in call["line"]:
    sys.exit("it broke")
if 42 < int(flags.get("-ngl", 0)) < 99 or int(flags.get("-ncmoe", 99)) < 34 or int(flags.get("--moe-cache-mib", 0)) > 5600:
    sys.exit("cudaMalloc failed: out of memory")
if name == "ntx-synth":
    open(flags["-o"], "x")
elif name == "ntx-bench":
    speed, experts = 180 if os.environ["NTX_CUDA_ISA"] else 270, {"hit_rate": {"vram": 0.82}}
    print(json.dumps({"decode_tok_s": speed, "decode_experts": experts, "prompt_tok_s": 900, "prompt_experts": None}))
elif name == "llama-bench":
    print(json.dumps([{"backends": os.environ.get("BACKEND", "CUDA"), "gpu_info": "A GPU", "samples_ts": [1, 99, 45]}]))
else:
    speed = {"0": "60.00", "0.5": "90.00"}[flags["--moe-cache-cpu-share"]]
    print(f'''
I common_perf_print: prompt eval time =       2.00 ms /     2 tokens (    1.00 ms per token,  1000.00 tokens per second)
I common_perf_print:        eval time =    5677.78 ms /   511 runs   (   11.11 ms per token,    {speed} tokens per second)
I llama_moe_cache: ubatch <= 8: hits = 3, misses = 1 (0 on the CPU), hit rate = 75.00%, uploaded = 2.00 MiB''', file=sys.stderr)
"""


@pytest.fixture
def compare(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    module = importlib.import_module("compare")
    monkeypatch.setattr(module, "free_ram", lambda: 100 << 30)
    return module


@pytest.fixture
def gpu():
    return Gpu()


@pytest.fixture
def measure(compare, gpu, tmp_path, monkeypatch):
    """Runs in tmp_path, and gives the saved rows."""
    monkeypatch.chdir(tmp_path)
    for name in ("llama-bench", "llama-completion", "ntx-bench", "ntx-synth"):
        Path(name).write_text(f"#!{sys.executable} -S\n{STAND_IN}")
        Path(name).chmod(0o755)

    def rows(*flags, works=True):
        args = compare.parse_arguments(["llama-bench", "--tools", ".", "--models", "models", "--save", "rows", *flags])
        assert compare.report(args, gpu) == works
        return [json.loads(line) for line in Path("rows").read_text().splitlines()]

    return rows


def calls(program, field="line"):
    logged = map(json.loads, Path("calls").read_text().splitlines())
    return [call[field] for call in logged if call["line"].startswith(program)]


def test_the_peer_gets_as_many_layers_as_fit_and_one_batch(measure, gpu):
    (row,) = measure("--only", "70b-24g-prompt-2048", "--gpu-layers", 45)
    assert (row["llama_cpp"], row["llama_cpp_flags"], gpu.limits) == (45, "-lm none -ngl 42", [24])
    assert [line.split()[-1] for line in calls("llama-bench")] == ["45", "44", "43", "42"]
    assert all("-fa on" in line and "-p 2048 -b 2048 -ub 2048 -n 0" in line for line in calls("llama-bench"))


def test_a_prompt_before_decoding_is_only_depth(measure, gpu):
    (row,) = measure("--only", "8b-decode-8192")
    assert (row["llama_cpp_flags"], gpu.limits) == ("-lm none -ngl 99", [None])
    assert "-p 0 -d 8192 -n 128" in calls("llama-bench")[0]


def test_the_best_of_the_split_and_the_expert_cache_counts(measure, capsys):
    (row,) = measure("--only", "qwen3-moe-8g-decode")
    cached = "-lm none -ngl 99 -cmoe --moe-cache-mib 5568 --moe-cache-cpu-share"
    assert [tuple(run.values()) for run in row["llama_cpp_runs"]] == [
        (45, "-lm none -ngl 99 -ncmoe 34", None),
        (60, f"{cached} 0", 0.75),
        (90, f"{cached} 0.5", 0.75),
    ]
    assert len(calls("llama-completion")) == 3
    assert all("-n 512" in line for line in calls("llama-completion"))
    assert all("-r 1 -p 0 -n 512" in line for line in calls("ntx-bench"))
    table = capsys.readouterr().out
    assert table.endswith(f"| qwen3-moe-8g-decode | 90.0 ({cached} 0.5) | 180.0 (2.00x) | 270.0 (3.00x) | 82% |\n")


def test_the_peer_maps_a_model_that_ram_cannot_hold_twice(measure, compare, monkeypatch):
    monkeypatch.setattr(compare, "free_ram", lambda: 1 << 30)
    (row,) = measure("--only", "122b-a10b-24g-prompt-8192", "--only-sm-80")
    assert (row["llama_cpp_flags"], row["ntx_sm_80"], row["ntx"]) == ("-lm mmap -ngl 99 -ncmoe 34", 900, None)


def test_one_model_is_there_at_a_time_and_each_row_is_saved_at_once(measure):
    Path("models").mkdir()
    Path("models/compare-temporary-of-a-killed-run.gguf").touch()
    rows = measure("--only", "8b-decode", "8b-f16-*", "8b-prompt-8", "--only-sm-80")
    assert [row["workload"] for row in rows] == ["8b-decode", "8b-prompt-8", "8b-f16-decode", "8b-f16-prompt-512"]
    assert calls("ntx-synth", "models") == [[], []]
    assert calls("ntx-bench", "rows") == [0, 1, 2, 3]
    assert list(Path("models").iterdir()) == []


def test_a_kept_model_is_used_again_and_stays(measure):
    measure("--only", "8b-decode", "--keep")
    assert len(measure("--only", "8b-decode")) == 2
    assert (len(calls("ntx-synth")), [path.name for path in Path("models").iterdir()]) == (1, ["8b-Q4_K_M.gguf"])


@pytest.mark.parametrize(("failing", "runs", "ours"), [("ntx-synth qwen", 0, None), ("cpu-share 0.5", 2, 180)])
def test_a_failed_row_keeps_what_was_measured_and_the_next_goes_on(measure, monkeypatch, capsys, failing, runs, ours):
    monkeypatch.setenv("FAILING", failing)
    failed, following = measure("--only", "qwen3-moe-8g-decode", "8b-decode", works=False)
    assert (failed["llama_cpp"], len(failed["llama_cpp_runs"]), failed["ntx_sm_80"]) == (None, runs, ours)
    assert "it broke" in failed["errors"][0]
    assert (following["ntx"], following["errors"]) == (270, [])
    assert "| qwen3-moe-8g-decode (failed) |  |" in capsys.readouterr().out


def test_a_peer_without_cuda_is_refused(measure, monkeypatch):
    monkeypatch.setenv("BACKEND", "BLAS")
    (row,) = measure("--only", "8b-decode", works=False)
    assert "did not use a GPU" in row["errors"][0]


def test_a_completion_whose_log_was_cut_off_runs_again(compare, tmp_path):
    line = "eval time = 10.00 ms / 5 runs ( 2.00 ms per token, 500.00 tokens per second)"
    assert compare.llama_completion(["sh", "-c", f"mkdir {tmp_path}/ran || echo '{line}' >&2"], "").speed == 500
    with pytest.raises(compare.FailureError, match="did not print its eval time"):
        compare.llama_completion(["true"], "")


def test_ntx_knows_every_model(ntx, compare):
    for model in dict.fromkeys(work.model for work in compare.WORKLOADS):
        machine = ["--gpu", "rtx3090", "--memory", "ddr5-6000", "--ram", "128G"]
        assert sum(ntx.json("plan", "--shape", model.shape, "--type", model.type, *machine)["bytes"].values()) < 77e9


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
        compare.llama_bench([program], "")


@pytest.mark.parametrize(("flags", "cause"), [([], b"absent is not a program"), (["--only", "9b*"], b"no workload")])
def test_wrong_usage(tmp_path, flags, cause):
    assert cause in execute(sys.executable, SCRIPT, tmp_path / "absent", "--models", tmp_path, *flags, status=2).stderr
