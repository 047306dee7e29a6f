"""ntx-plan for models that are not here, and for machines that are only named."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

from checkpoints import checkpoint
from hollow_models import five_quants, llama_70b
from hub_server import REPO
from hub_user import FILE, fetched, status
from programs import execute

DOCS = Path(__file__).resolve().parents[2] / "docs/plan.md"
DESKTOP = ["--gpu", "rtx3090", "--memory", "ddr5-6000", "--pcie", "4x16", "--ram", "64G"]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
NUMBER = re.compile(r"\d+(?:\.\d+)?")


def output(ntx, *flags, env=os.environ):
    return execute(ntx.path("plan"), *flags, env=env | NO_GPU).stdout.decode()


def plan(ntx, *flags, **options):
    return json.loads(output(ntx, *flags, "--json", **options))


def quants(ntx, user, *flags):
    return {row["quant"]: row for row in plan(ntx, "-hf", REPO, *flags, env=user.environment)["quants"]}


def test_five_quants_of_a_70b_are_planned_from_their_headers(ntx, hub, user, tmp_path):
    hub.files = five_quants() | {"mmproj-F16.gguf": b"other", "Model-draft-Q8_0.gguf": b"other"}
    result = plan(ntx, "-hf", REPO, *DESKTOP, env=user.environment)
    header = len(hub.files[FILE].start)
    print(f"{hub.sent} bytes in {len(hub.requests)} requests, for headers of {header}")
    assert header > 6e6 and hub.sent < header + 8e6 < 100e6
    rows = {row["quant"]: row for row in result["quants"]}
    assert list(rows) == ["Q2_K", "Q3_K_S", "Q4_K_M", "Q6_K", "Q8_0"]
    for name, row in rows.items():
        assert row["size"] == sum(len(data) for path, data in hub.files.items() if f"Model-{name}" in path)
    rates = [row["predicted_tok_s"] for row in rows.values()]
    assert rates == sorted(rates, reverse=True)

    # The same plan as for the file itself.
    with (tmp_path / FILE).open("wb") as file:
        file.write(hub.files[FILE].start)
        file.truncate(len(hub.files[FILE]))
    local = plan(ntx, "-m", tmp_path / FILE, *DESKTOP)
    for key in ["bytes", "predicted_tok_s", "predicted_prefill_tok_s", "predicted_batch_tok_s"]:
        assert result[key] == rows["Q4_K_M"][key] == local[key]

    hub.downloads.clear()
    assert (
        plan(ntx, "-hf", f"{REPO}:q6_k", *DESKTOP, env=user.environment)["quants"][0]["bytes"] == rows["Q6_K"]["bytes"]
    )
    assert (hub.downloads, user.stored()) == ([], {})


@pytest.mark.parametrize(
    ("flags", "best"),
    [
        (["--ram", "64G"], "Q4_K_M"),
        (["--ram", "8G"], "Q3_K_S"),
        (["--vram", "8G", "--ram", "8G"], "Q2_K"),
        (["--vram", "64G", "--gpu-bw", 1500, "--ram", "64G"], "Q6_K"),
    ],
)
def test_the_quant_to_take(ntx, hub, user, flags, best):
    hub.files = five_quants()
    rows = quants(ntx, user, "--gpu", "rtx3090", "--memory", "ddr5-6000", *flags)
    assert [name for name, row in rows.items() if row["recommended"]] == [best]


def test_another_vocabulary_and_a_damaged_header_are_read_in_full(ntx, hub, user):
    hub.files = {FILE: llama_70b("Q4_K")[0], "Model-Q6_K.gguf": llama_70b("Q6_K", most_merges=300000)[0]}
    for _ in range(2):
        quants(ntx, user, *DESKTOP)
        assert sorted(user.stored("headers").values()) == sorted(file.start for file in hub.files.values())
        for path in (user.folder / "headers").iterdir():
            path.write_bytes(path.read_bytes()[:-100])


def test_a_server_that_ignores_ranges_is_cut_off(ntx, hub, user):
    [hub.files[FILE]] = llama_70b("Q4_K")
    hub.script = [lambda client, data: client.reply(200, data)] * 20
    assert quants(ntx, user, *DESKTOP)["Q4_K_M"]["size"] == len(hub.files[FILE])
    assert hub.sent < 2**30


def test_quants_that_cannot_run_say_why(ntx, hub, user, model):
    hub.files = {FILE: model, "Model-IQ1_S.gguf": llama_70b("IQ1_S")[0], "Model-Q5_0.gguf": b"<html>" * 99}
    rows = quants(ntx, user, *DESKTOP)
    assert rows["Q4_K_M"]["recommended"] and "IQ1_S, is not supported" in rows["IQ1_S"]["error"]
    assert "Q5_0 cannot run: " in output(ntx, "-hf", REPO, *DESKTOP, env=user.environment)
    hub.files = {FILE: llama_70b("Q4_K", architecture="mamba")[0]}
    assert "'mamba' is not supported" in ntx.error("plan", "-hf", REPO, env=user.environment)


def test_a_downloaded_model_needs_no_server(ntx, hub, user):
    fetched(user)
    assert quants(ntx, user, *DESKTOP)["Q4_K_M"]["downloaded"]
    hub.send_listing = status(503)
    assert quants(ntx, user, *DESKTOP)["Q4_K_M"]["downloaded"]
    hub.requests.clear()
    assert plan(ntx, "-hf", f"{REPO}:Q4_K_M", *DESKTOP, env=user.environment)["quant"] == "Q4_K_M"
    assert hub.requests == []


def test_safetensors_are_planned_from_their_configuration(ntx, hub, user):
    hub.files = checkpoint(vocab_size=320)
    rows = quants(ntx, user, *DESKTOP)
    assert (sorted(rows), hub.downloads) == (["BF16", "F16", "Q4_0", "Q8_0"], ["config.json"])
    assert sum(rows["F16"]["bytes"].values()) == 2 * (320 + 7 * 32) * 32 + 4 * 3 * 32


@pytest.mark.parametrize(
    ("shape", "flags"), [("small", ["--type", "Q6_K"]), ("tiny-gpt-oss", []), ("tiny-qwen4exp", [])]
)
def test_a_shape_plans_like_its_file(ntx, tmp_path, shape, flags):
    ntx.json("synth", shape, *flags, "-o", tmp_path / "m.gguf")
    described, real = plan(ntx, "--shape", shape, *flags, *DESKTOP), plan(ntx, "-m", tmp_path / "m.gguf", *DESKTOP)
    for key in ["bytes", "predicted_tok_s", "predicted_prefill_tok_s", "experts"]:
        assert described[key] == real[key]


def test_names_become_speeds(ntx):
    def speeds(*flags):
        return plan(ntx, "--shape", "tiny", *flags)["speeds_gb_s"]

    lane = 16 * 128 / 130 / 8
    named = speeds("--gpu", "RTX 3090", "--memory", "DDR5-6000")
    expected = [0.85 * 384 / 8 * 19.5, 0.8 * 16 * lane, 0.7 * 6 * 16]
    assert [named["gpu"], named["link"], named["host"]] == pytest.approx(expected)
    assert speeds("--gpu", "4060", "--pcie", "3x16", "--host-bw", 9)["link"] == pytest.approx(0.8 * 8 * lane / 2)
    assert speeds("--gpu", "4060", "--pcie", 20, "--host-bw", 9)["link"] == 20
    assert speeds("--device", "cpu", "--memory", "ddr4-3200x8")["host"] == pytest.approx(0.7 * 3.2 * 64)


def test_each_speed_has_its_source(ntx):
    sources = plan(ntx, "--shape", "small", "--gpu", "rtx4090", "--pcie", 20)["speed_sources"]
    assert sources == {"gpu": "assumed", "link": "given", "host": "measured", "gpu_arithmetic": "assumed"}
    assert plan(ntx, "--shape", "70b", *DESKTOP[:-1], "8G")["speed_sources"]["disk"] == "assumed"


FLASH = "flash-next --type GSQ-IQ3_XXS"
LARGE = "122b-a10b --type GSQ-IQ3_XXS"


@pytest.mark.parametrize(
    ("shape", "decode", "prefill"),
    [
        ("8b", 592, 16908),
        ("8b --type F16", 215, 21857),
        ("8b --type Q8_0", 401, None),
        ("70b", 87.3, None),
        ("27b", 184, 4212),
        ("31b", 151, 3540),
        ("8x7b", 354, 6061),
        ("30b-a3b", 600, 11706),
        ("35b-a3b", 596, 12114),
        (FLASH, 227, 4558),
        ("gpt-oss-120b", 513, 7264),
        (LARGE, 288, 4915),
        ("26b-a4b --type UD-Q4_K_M", 456, 12283),
        ("70b --vram 24G -c 512", 6.33, None),
        ("70b --vram 24G", 5.44, 1922),
        ("27b --vram 8G -c 1024", 11.2, None),
        ("27b --vram 8G -c 2048", None, 4269),
        ("31b --vram 8G -c 1024", 8.51, None),
        ("31b --vram 8G -c 2048", None, 3731),
        ("30b-a3b --vram 8G -c 1024", 249, None),
        ("35b-a3b --vram 8G -c 1024", 341, None),
        (f"{FLASH} --vram 24G -c 1024", 195, None),
        ("gpt-oss-120b --vram 24G -c 1024", 235, None),
        ("30b-a3b --vram 8G -c 1024 --ram 2500M --disk-bw 3.1", 24.6, None),
        ("30b-a3b --vram 8G -c 8192", None, 18835),
        ("35b-a3b --vram 8G -c 8192", None, 21904),
        (f"{FLASH} --vram 24G -c 8192", None, 8473),
        ("gpt-oss-120b --vram 24G -c 8192", None, 11251),
        ("26b-a4b --type UD-Q4_K_M --vram 8G -c 8192", None, 9006),
        (f"{LARGE} --vram 24G -c 8192", None, 8772),
    ],
)
def test_predictions_are_near_what_an_h200_measured(ntx, shape, decode, prefill):
    """The figures of docs/performance.md, with the speeds that ntx measured on that host."""
    h200 = ["--gpu-bw", 4240, "--pcie", 50, "--host-bw", 80, *([] if "--ram" in shape else ["--ram", "100G"])]
    predicted = plan(ntx, "--shape", *shape.split(), *h200, *([] if "--vram" in shape else ["--vram", "140G"]))
    for key, measured in (("predicted_tok_s", decode), ("predicted_prefill_tok_s", prefill)):
        assert measured is None or predicted[key] == pytest.approx(measured, rel=0.15)


def test_a_mixture_is_also_predicted_with_even_routers(ntx):
    """A random Mixtral's are even, and docs/performance.md has its speed."""
    flags = ["--shape", "8x7b", "--vram", "12G", "-c", 1024, "--gpu-bw", 4240, "--pcie", 50, "--host-bw", 80]
    predicted = plan(ntx, *flags, "--ram", "100G")
    assert predicted["predicted_tok_s_with_even_routers"] == pytest.approx(21.0, rel=0.15)
    assert predicted["predicted_tok_s"] > predicted["predicted_tok_s_with_even_routers"]
    assert "if all experts are equally likely: 23" in output(ntx, *flags, "--ram", "100G")
    assert "equally likely" not in output(ntx, "--shape", "70b", *DESKTOP)


def test_a_batch_is_predicted_roughly(ntx):
    flags = ["--shape", "70b", "--vram", "24G", "-c", 16384, "--gpu-bw", 4240, "--pcie", 55, "--host-bw", 110]
    assert 142 / 1.6 < plan(ntx, *flags, "--ram", "100G")["predicted_batch_tok_s"] < 142 * 1.6


def test_a_long_context_gets_advice(ntx, tiny):
    flags = ["--shape", "70b", *DESKTOP, "-c"]
    assert "--cache-type q8_0" in ntx.error("plan", *flags, 100000, env=os.environ | NO_GPU)
    assert "--cache-type q8_0" in ntx.error(
        "run", "-m", tiny, "-p", "a", "--device", "cpu", "--ram", "40M", "-c", 10**6
    )
    assert "--cache-type" not in ntx.error("plan", *flags, 1000000, "--cache-type", "q8_0", env=os.environ | NO_GPU)
    advised = plan(ntx, *flags, 32768)["predicted_tok_s_with_q8_0_cache"]
    assert advised == pytest.approx(plan(ntx, *flags, 32768, "--cache-type", "q8_0")["predicted_tok_s"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "--shape 70b"),
        (["--shape", "71b"], "llama-3.1-70b"),
        (["--shape", "8b", "--type", "Q9"], "Q4_K_M"),
        (["--shape", "8b", "-m", "file"], "excludes"),
        (["--shape", "8b", "--gpu", "rtx9999"], "rtx4090"),
        (["--shape", "8b", "--memory", "64G"], "--ram"),
        (["--shape", "8b", "--memory", "ddr5"], "ddr5-6000"),
        (["--shape", "8b", "--memory", "ddr5-6000x"], "ddr5-6000"),
        (["--shape", "8b", "--pcie", "4x3"], "4x16"),
    ],
)
def test_wrong_usage(ntx, flags, cause):
    assert cause in ntx.error("plan", *flags, status=2)


def test_the_samples_in_the_docs_are_what_it_prints(ntx, hub, user):
    hub.files = five_quants()
    samples = re.findall(r"^\$ ntx-plan ([^\n]*)\n(.*?)^```", DOCS.read_text(), re.MULTILINE | re.DOTALL)
    assert len(samples) >= 2
    for command, shown in samples:
        printed = output(ntx, *shlex.split(command), env=user.environment)
        assert NUMBER.sub("", printed).split() == NUMBER.sub("", shown).split()
        assert [*map(float, NUMBER.findall(printed))] == pytest.approx([*map(float, NUMBER.findall(shown))], rel=0.03)
