"""tools/offload_limit.py, with stand-ins for the GPU and for the programs that it times."""

import importlib
import json
import sys
from pathlib import Path

import pytest

from mock_gpu import Gpu
from programs import execute

SCRIPT = Path(__file__).resolve().parents[2] / "tools/offload_limit.py"
# A resident token takes 2 ms, and its 200 MB of misses take 2 ms more at 100 GB/s. That allows 250 tokens a second.
STAND_IN = """
import json, os, sys
flags = dict(zip(sys.argv, sys.argv[1:]))
if "-o" in flags:
    sys.exit(open(flags["-o"], "x").close())
number = len(open("calls").readlines())
print(json.dumps([os.environ.get("HELD_TO"), os.environ["NTX_CUDA_ISA"], " ".join(sys.argv)]), file=open("calls", "a"))
ceilings, tokens, disk = {"link": 55}, int(flags["-n"]), int(os.environ.get("DISK", "nothing") in flags["-m"])
if "--cpu-share" in flags or "flash" not in flags["-m"]:
    ceilings |= {"host": 80, "link_shared": 40, "host_shared": 60}
print(json.dumps({
    "decode_tok_s": 500 if "--tier" in flags else [200, 240, 150, 220, 210][number % 5],
    "decode_tokens": tokens,
    "repetitions": int(flags["-r"]),
    "decode_experts": {"bytes": {"vram": 7e8 * tokens, "ram": 2e8 * tokens, "disk": disk}},
    "ceilings_gb_s": ceilings,
}))
"""


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    return importlib.import_module("offload_limit")


@pytest.fixture
def measure(script, tmp_path, monkeypatch, capsys):
    """Runs in tmp_path, and gives the table's rows and the errors."""
    monkeypatch.chdir(tmp_path)
    Path("calls").touch()
    for name in ("ntx-bench", "ntx-synth"):
        Path(name).write_text(f"#!{sys.executable} -S\n{STAND_IN}")
        Path(name).chmod(0o755)

    def printed(*flags, works=True, free=80 << 30):
        assert script.report(script.parse_arguments(["--tools", ".", "--models", "models", *flags]), Gpu(free)) == works
        assert list(Path("models").iterdir()) == []
        out, errors = capsys.readouterr()
        return out.splitlines()[2:], errors

    return printed


def calls():
    return [json.loads(line) for line in Path("calls").read_text().splitlines()]


def test_the_median_of_cold_runs_in_the_held_card_counts(measure):
    rows, _ = measure("--only", "gpt-oss-*")
    assert rows == ["| gpt-oss-120b-24g-decode | 500 | 200 MB | 100 GB/s | 250 | 210 | 84.0% (60.0% to 96.0%) |"]
    held, paths, lines = zip(*calls(), strict=True)
    assert (held, set(paths)) == ((None, *["24"] * 5), {"sm_80"})
    assert lines[0].endswith("-r 5 -p 0 -n 512 -c 1024 --tier resident")
    assert all("-r 1 -p 0 -n 512 -c 1024 -t " in line for line in lines[1:])


def test_of_two_middle_runs_the_lower_counts(measure):
    (row,), _ = measure("--only", "qwen3-*", "-r", 4)
    assert row.endswith("| 250 | 210 | 84.0% (60.0% to 96.0%) |")


def test_a_plan_without_the_cpu_is_held_to_both_channels_too(measure):
    (row,), _ = measure("--only", "flash-*", "-r", 1)
    assert row.endswith("| 100 GB/s | 250 | 240 | 96.0% (96.0% to 96.0%) |")
    assert ["--cpu-share" in line for _, _, line in calls()] == [False, False, True]


def test_one_channel_counts_where_it_beats_both(script):
    assert (
        script.joint_ceiling({"ceilings_gb_s": {"link": 25, "host": 60, "link_shared": 20, "host_shared": 30}}) == 60e9
    )


def test_a_run_that_read_from_disk_fails_and_the_next_goes_on(measure, monkeypatch):
    monkeypatch.setenv("DISK", "gpt-oss")
    (row,), errors = measure("--only", "gpt-oss-*", "35b-*", "-r", 1, works=False)
    assert row.startswith("| 35b-a3b-8g-decode |")
    assert "FAILED: gpt-oss-120b-24g-decode: some experts were read from disk" in errors


def test_a_model_that_cannot_be_resident_is_skipped(measure):
    rows, errors = measure("--only", "35b-*", free=1 << 30)
    assert (rows, calls()) == ([], [])
    assert "SKIPPED: 35b-a3b-8g-decode" in errors


def test_it_reads_the_misses_of_the_real_ntx_bench(script, ntx, tmp_path):
    """Without a GPU, every expert that a token uses comes from RAM."""
    model = tmp_path / "moe.gguf"
    execute(ntx.path("synth"), "tiny-qwen35moe", "--type", "Q8_0", "-o", model)
    file = pytest.importorskip("gguf").GGUFReader(model)
    used, count = (
        next(field.contents() for key, field in file.fields.items() if key.endswith(name))
        for name in (".expert_used_count", ".expert_count")
    )
    stored = sum(tensor.n_bytes for tensor in file.tensors if "_exps" in tensor.name)
    report = ntx.json("bench", "-m", model, "--device", "cpu", "-p", 0, "-n", 3, "-r", 2)
    assert script.missed_bytes(report) == stored * used / count


def test_a_dense_workload_is_refused(tmp_path):
    assert b"no workload" in execute(sys.executable, SCRIPT, "--models", tmp_path, "--only", "70b-*", status=2).stderr
