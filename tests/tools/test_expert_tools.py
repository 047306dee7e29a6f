"""What ntx-plan, ntx-bench and ntx-run say about a mixture of experts."""

import re

import pytest

from programs import execute

MIB = 1 << 20
LAYERS, EXPERTS, USED = 4, 32, 4
EXPERT_BYTES = 3 * 256 * 512 // 32 * 34
GREEDY = ["-p", "hello there", "-n", 24, "--temp", 0, "--ignore-eos"]


@pytest.fixture(scope="module")
def mixture(ntx, tmp_path_factory):
    path = tmp_path_factory.mktemp("mixture") / "mixture.gguf"
    shape = ["--layers", LAYERS, "--width", 256, "--ffn", 512, "--experts", EXPERTS, "--experts-used", USED]
    ntx.json("synth", "tiny", *shape, "--type", "Q8_0", "-o", path)
    return ["-m", path, "--device", "cpu", "-c", 128, "-b", 16]


@pytest.fixture(scope="module")
def partly_cached(ntx, mixture):
    needed = re.search(r"--ram ([\d.]+) ?M", ntx.error("run", *mixture, *GREEDY, "--ram", "1M"))
    return [*mixture, "--ram", f"{float(needed[1]) + LAYERS * EXPERTS * EXPERT_BYTES / 2 / MIB:.0f}M"]


def test_the_plan_counts_experts_by_tier(ntx, partly_cached):
    experts = ntx.json("plan", *partly_cached)["experts"]
    assert (experts["per_layer"], experts["used"]) == (EXPERTS, USED)
    assert sum(experts["count"].values()) == LAYERS * EXPERTS
    assert experts["even_hit_rate"]["ram"] == pytest.approx(experts["count"]["ram"] / LAYERS / EXPERTS)
    assert 0.2 < experts["even_hit_rate"]["ram"] <= 0.5


def test_the_benchmark_accounts_for_every_routed_expert(ntx, partly_cached):
    decoded = ntx.json("bench", *partly_cached, "-p", 16, "-n", 20, "-r", 2)["decode_experts"]
    assert sum(decoded["bytes"].values()) == 2 * 20 * LAYERS * USED * EXPERT_BYTES
    # Random routers choose about evenly.
    assert decoded["hit_rate"] == pytest.approx(ntx.json("plan", *partly_cached)["experts"]["even_hit_rate"], abs=0.15)


def test_every_speed_has_its_hit_rates(ntx, mixture):
    lines = execute(ntx.path("bench"), *mixture, "-p", 16, "-n", 4).stdout.decode().splitlines()
    timed = [line for line in lines if line.startswith(("prompt", "decode"))]
    assert [line.endswith("(experts from RAM 100.0%, disk 0.0%)") for line in timed] == [True, True]
    assert execute(ntx.path("run"), *mixture, *GREEDY).stderr.count(b"(experts from RAM") == 2


def test_the_text_does_not_depend_on_the_cache(ntx, mixture, partly_cached):
    cached = ntx.json("run", *partly_cached, *GREEDY)
    assert cached["token_ids"] == ntx.json("run", *mixture, *GREEDY)["token_ids"]
    assert cached["prompt_experts"]["bytes"]["disk"] > 0


def test_drafting_for_itself_is_refused_before_any_measuring(ntx, mixture):
    message = ntx.error("run", *mixture, *GREEDY, "--self-spec", status=2)
    assert "cannot draft for itself" in message
    assert "measuring" not in message
