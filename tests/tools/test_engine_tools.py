"""ntx-run, ntx-plan, ntx-bench and ntx-perplexity as a user meets them."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from gguf_files import rewritten
from programs import execute
from terminal import Terminal

MIB = 1 << 20
CPU = ["--device", "cpu"]
GREEDY = ["-p", "hello", "-n", 8, "--temp", 0]


@pytest.fixture(scope="module")
def plain(ntx, tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "plain.gguf"
    ntx.json("synth", "tiny", "--type", "F32", "-o", path)
    return path


def test_stdout_has_only_the_new_text(ntx, tiny, tmp_path):
    expected = ntx.json("run", "-m", tiny, *GREEDY)
    assert (expected["tokens"], len(expected["token_ids"]), expected["passes"]) == (8, 8, 8)
    assert execute(ntx.path("run"), "-m", tiny, *GREEDY).stdout.decode() == expected["text"]
    for content in (b"hello", b"hello\n", b"\xef\xbb\xbfhello\r\n", "hello\n".encode("utf-16")):
        (tmp_path / "prompt").write_bytes(content)
        assert ntx.json("run", "-m", tiny, "-f", tmp_path / "prompt", *GREEDY[2:])["text"] == expected["text"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "give a prompt"),
        (["-p", "a", "--vram", "lots"], "--vram: 'lots' is not a size"),
        (["-p", "a", "--device", "tpu"], "--device"),
        (["-p", "a", "-b", 0], "--batch-size"),
        (["-p", "a", "--cache-type", "q4_0"], "--cache-type"),
        (["-p", "a", "-c", -5], "--ctx-size"),
        (["-p", "a", "--top-p", 7], "top"),
        (["-p", "a", "--nonsense"], "--nonsense"),
        (["-p", "a", "-s", -5], "--seed"),
        (["-p", "a", "--cpu-share", 1.5], "--cpu-share"),
        (["-p", "a", "--cpu-share", "half"], "--cpu-share"),
        (["-p", "a", "--pcie", 0], "--pcie"),
    ],
)
def test_wrong_usage_exits_with_2(ntx, tiny, flags, cause):
    assert cause in ntx.error("run", "-m", tiny, *flags, status=2)


def test_an_explicit_gpu_fails_where_auto_falls_back(ntx, tiny):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert "cannot use the GPU" in ntx.error("run", "-m", tiny, *GREEDY, "--device", "cuda", env=hidden)
    assert b"using the CPU: " in execute(ntx.path("run"), "-m", tiny, *GREEDY, env=hidden).stderr


def test_a_full_output_is_a_failure(ntx, tiny):
    with open("/dev/full", "wb") as full:
        command = [ntx.path("run"), "-m", tiny, "-p", "a", "-n", "8", "-s", "1"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False)
    assert (result.returncode, b"cannot write the output" in result.stderr) == (1, True)


def test_loading_shows_progress_only_on_a_terminal(ntx, tiny):
    with Terminal(ntx.path("run"), "-m", tiny, *GREEDY) as terminal:
        terminal.until(r"loading \[")
        assert terminal.process.wait(60) == 0
    assert b"loading" not in execute(ntx.path("run"), "-m", tiny, *GREEDY).stderr


@pytest.mark.parametrize("io", ["auto", "pread", "mmap"])
def test_the_budget_that_a_refusal_names_works_and_holds(ntx, smollm, io):
    flags = ["-m", smollm("Q8_0"), *CPU, "-c", 64, "--io", io, "-p", "The capital of France is", "-n", 2, "--temp", 0]
    least = int(re.search(r"at least --ram (\d+)M", ntx.error("run", *flags, "--ram", "1M"))[1])
    ntx.error("run", *flags, "--ram", f"{least - 1}M")
    for budget in (least, least + 70):
        result = ntx.json("run", *flags, "--ram", f"{budget}M")
        assert result["text"] == " Paris."
        assert result["bytes"]["disk"] > 0
        assert result["peak_ram"] <= budget * MIB


def test_the_plan_is_the_one_that_runs(ntx, smollm):
    flags = ["-m", smollm("Q8_0"), *CPU, "-c", 64, "--ram", "140M"]
    plan = ntx.json("plan", *flags)
    assert plan["bytes"] == ntx.json("run", *flags, "-p", "a", "-n", 1)["bytes"]
    assert 0.99 * 140 * MIB <= plan["memory"]["ram"]["total"] <= 140 * MIB
    tensors = pytest.importorskip("gguf").GGUFReader(smollm("Q8_0")).tensors
    assert sum(plan["bytes"].values()) == sum(tensor.n_bytes for tensor in tensors)


def test_a_gpu_can_be_planned_for_without_one(ntx, smollm):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = execute(ntx.path("plan"), "-m", smollm("F16"), "-c", 64, "--vram", "460M", "--json", env=hidden)
    plan = json.loads(result.stdout)
    assert plan["bytes"]["vram"] > 0
    assert plan["bytes"]["ram"] > 0
    assert 0.99 * 460 * MIB <= plan["memory"]["vram"]["total"] <= 460 * MIB


def test_a_policy_that_chooses_the_disk_gets_a_ring_and_a_measurement(ntx, smollm):
    flags = ["-m", smollm("Q8_0"), "-c", 64, "--vram", "24G", "--ram", "440M", "--tier", "streaming", "--json"]
    plan = json.loads(execute(ntx.path("plan"), *flags, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}).stdout)
    assert plan["pass_bytes"]["disk"] > 0
    assert plan["memory"]["ram"]["ring"] >= 16 * MIB
    assert plan["speeds_gb_s"]["disk"] != 3.3  # What is assumed of a drive that was not measured.


def test_the_default_budget_does_not_follow_free_memory_to_the_byte(ntx, tiny):
    budget = ntx.json("plan", "-m", tiny, *CPU)["memory"]["ram"]["budget"]
    assert budget % (1 << (budget.bit_length() - 6)) == 0


@pytest.mark.parametrize(
    ("flags", "note"),
    [(["--ram", "100T"], b"of RAM is free, not 100"), (["--cpu-share", 0.5], b"means nothing without a GPU")],
)
def test_a_flag_that_cannot_hold_here_gets_a_note(ntx, tiny, flags, note):
    assert note in execute(ntx.path("plan"), "-m", tiny, *CPU, *flags).stderr
    assert note in execute(ntx.path("run"), "-m", tiny, *CPU, *GREEDY, *flags).stderr


def test_speeds_are_measured_once(ntx, smollm, tmp_path):
    def speeds(*flags, cache=tmp_path):
        command = [ntx.path("plan"), "-m", smollm("Q8_0"), *CPU, "--ram", "200M", "--json", *flags]
        result = execute(*command, env=os.environ | {"NTX_CACHE": str(cache)})
        return json.loads(result.stdout)["speeds_gb_s"], result.stderr

    first = speeds()
    assert speeds() == first
    again = speeds("--remeasure")
    assert again[0]["host"] != first[0]["host"]
    assert speeds() == again
    assert speeds("--host-bw", 7)[0]["host"] == 7
    assert b"cannot keep the measured speeds" in speeds(cache="/dev/null/cache")[1]


def test_described_hardware_sets_the_prediction(ntx, smollm):
    def plan(*flags):
        machine = ["-c", 64, "--vram", "420M", "--pcie", 0.065, "--host-bw", 0.4, "--disk-bw", 0.033]
        command = [ntx.path("plan"), "-m", smollm("F16"), *machine, "--json", *flags]
        return json.loads(execute(*command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}).stdout)

    streamed = plan("--cpu-share", 0)
    overflow = streamed["pass_bytes"]["ram"]
    assert (streamed["bottleneck"], streamed["predicted_tok_s"]) == ("PCIe", pytest.approx(0.065e9 / overflow))
    shared = plan()
    assert 0.8 < shared["cpu_share"] < 0.9
    assert 0.4e9 / overflow < shared["predicted_tok_s"] < 0.465e9 / overflow
    assert [upgrade["memory"] for upgrade in shared["upgrades"]] == ["vram"]

    short = plan("--ram", "480M")
    assert (short["bottleneck"], short["predicted_tok_s"]) == (
        "disk",
        pytest.approx(0.033e9 / short["pass_bytes"]["disk"]),
    )
    more_ram = next(upgrade for upgrade in short["upgrades"] if upgrade["memory"] == "ram")
    assert more_ram["predicted_tok_s"] == pytest.approx(shared["predicted_tok_s"], rel=0.01)


def test_what_can_be_refused_is_refused_before_loading(ntx, tiny, plain, tmp_path):
    for message, cause in (
        (ntx.error("run", "-m", tiny, "-c", "08", "-p", "a b c d e f g h i j"), "but the context holds 8"),
        (ntx.error("run", "-m", rewritten(plain, tmp_path / "mute.gguf"), "-p", "a"), "the file has no tokenizer"),
    ):
        assert cause in message
        assert "of weights" not in message


def test_bench_relates_speed_to_a_ceiling(ntx, tiny):
    result = ntx.json("bench", "-m", tiny, *CPU, "-p", 8, "-n", 4, "--ram", "128M", "--tier", "streaming")
    assert result["prompt_tok_s"] > 0
    ceiling = result["ceilings_gb_s"]["disk" if result["bottleneck"] == "disk" else "host"] * 1e9
    assert result["fraction"] == pytest.approx(result["decode_tok_s"] * result["pass_bytes"]["disk"] / ceiling)
    assert "raise -c" in ntx.error("bench", "-m", tiny, "-p", 60, "-n", 10, "-c", 64, status=2)


def test_a_bench_report_has_the_machine_and_nothing_of_the_user(ntx, tiny, tmp_path):
    model = tmp_path / "secret-project.gguf"
    model.write_bytes(tiny.read_bytes().replace(b"tiny (random weights)", b"secret-project weight", 1))
    result = execute(ntx.path("bench"), "-m", model, *CPU, "-p", 8, "-n", 4, "--tier", "streaming", "--report")
    assert b"secret-project weight" in result.stderr
    report = result.stdout.decode()
    starts = {line.split()[0] for line in report.splitlines() if line}
    assert starts >= {"ntx", "system", "CPU", "model", "device", "RAM", "disk", "ceilings", "prompt", "decode"}
    assert re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[1] in report
    assert "secret" not in report
    assert not re.search(r"(^|\s)/", report)


def test_perplexity_needs_two_chunks(ntx, tiny):
    assert "a context of 512 needs 1024" in ntx.error("perplexity", "-m", tiny, "-f", "-", stdin=b"too short")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("general.architecture", "mamba", "'mamba' is not supported"),
        ("llama.block_count", None, "missing"),
        ("llama.block_count", 0, "0 is not between"),
        ("llama.attention.head_count_kv", 3, "does not divide"),
        ("llama.expert_count", 2000, "2000 is not between"),
        ("llama.rope.scaling.type", "longrope", "'longrope' is not supported"),
        ("llama.rope.freq_base", -1.0, "not a positive number"),
    ],
)
def test_an_unsupported_setting_is_named(ntx, plain, tmp_path, key, value, cause):
    path = rewritten(plain, tmp_path / "changed.gguf", {key: value})
    message = ntx.error("run", "-m", path, *GREEDY)
    assert f"{path}: key '{key}'" in message
    assert cause in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t.pop("blk.1.ffn_up.weight"), "'blk.1.ffn_up.weight': is missing"),
        (lambda t: t.update({"blk.0.extra": t["output_norm.weight"]}), "'blk.0.extra': is no part of the llama"),
        (lambda t: t.update({"output.weight": t["blk.0.attn_q.weight"]}), "'output.weight': has 256 rows of 256"),
        (
            lambda t: t.update({"output.weight": (t["output.weight"][0].view("u1")[:, :66].copy(), "TQ2_0")}),
            "'output.weight': its format, TQ2_0, is not supported",
        ),
    ],
)
def test_a_wrong_tensor_is_named(ntx, plain, tmp_path, change, cause):
    path = rewritten(plain, tmp_path / "changed.gguf", edit=change)
    assert f"{path}: tensor {cause}" in ntx.error("run", "-m", path, *GREEDY)


def test_a_truncated_or_foreign_file_is_named(ntx, tiny, tmp_path):
    path = tmp_path / "bad.gguf"
    for content, cause in ((tiny.read_bytes()[:-100], "tensor '"), (b"version https://git-lfs", "LFS"), (b"", "empty")):
        path.write_bytes(content)
        for tool, flags in (("run", GREEDY), ("plan", [])):
            message = ntx.error(tool, "-m", path, *flags)
            assert str(path) in message
            assert cause in message
