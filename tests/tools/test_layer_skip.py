"""Layer skip on a real model, against transformers with the same layers taken out."""

import copy

import numpy as np
import pytest

from programs import execute

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PIECE = 256
LEAD_IN = 16


@pytest.fixture(scope="module")
def text_file(english_text, tmp_path_factory):
    path = tmp_path_factory.mktemp("calibration") / "text.txt"
    path.write_text(english_text.read_text()[:5500])
    return path


@pytest.fixture(scope="module")
def flags(ntx, smollm, text_file):
    return ["-m", smollm("F16"), "--device", ntx.device, "--calibrate", text_file, "-c", 256]


@pytest.fixture(scope="module")
def skipping(ntx, flags):
    return ntx.json("run", *flags, "--skip-layers", 3, "-p", "The capital of France is", "-n", 12, "--temp", 0)


@pytest.fixture(scope="module")
def whole(smollm_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(smollm_folder, dtype=torch.float32).requires_grad_(False)


@pytest.fixture(scope="module")
def encode(smollm_folder):
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(str(smollm_folder / "tokenizer.json"))
    return lambda text: tokenizer.encode(text).ids


@pytest.fixture(scope="module")
def pieces(encode, text_file):
    tokens = encode(text_file.read_text())
    assert len(tokens) // PIECE == 4
    return torch.tensor([tokens[len(tokens) // 4 * index :][:PIECE] for index in range(4)])


@pytest.fixture(scope="module")
def pruned(whole, skipping):
    model = copy.deepcopy(whole)
    kept = [layer for index, layer in enumerate(model.model.layers) if index not in skipping["skipped"]["layers"]]
    model.model.layers = torch.nn.ModuleList(kept)
    return lambda tokens: model(tokens, use_cache=False).logits


def test_each_layers_similarity(whole, pieces, skipping):
    similarities = []

    def note(_, arguments, output):
        similarities.append(torch.cosine_similarity(arguments[0], output, dim=-1)[:, LEAD_IN:].mean().item())

    hooks = [layer.register_forward_hook(note) for layer in whole.model.layers]
    whole.model(pieces[:3])
    for hook in hooks:
        hook.remove()
    assert skipping["skipped"]["similarities"] == pytest.approx(similarities, abs=2e-4)


def test_the_cost_is_that_on_the_held_out_piece(whole, pruned, pieces, skipping):
    before = whole(pieces[3:]).logits[0, LEAD_IN:-1].double().log_softmax(-1)
    after = pruned(pieces[3:])[0, LEAD_IN:-1].double().log_softmax(-1)
    truth = pieces[3, LEAD_IN + 1 :, None]
    cost = skipping["skipped"]
    assert cost["held_out_tokens"] == len(truth)
    assert cost["whole_perplexity"] == pytest.approx((-before.gather(1, truth).mean()).exp().item(), rel=0.005)
    assert cost["perplexity"] == pytest.approx((-after.gather(1, truth).mean()).exp().item(), rel=0.005)
    assert cost["kl_divergence"] == pytest.approx((before.exp() * (before - after)).sum(-1).mean().item(), rel=0.01)
    agreement = (before.argmax(-1) == after.argmax(-1)).double().mean().item()
    assert cost["top1_agreement"] == pytest.approx(agreement, abs=0.01)


def test_the_text_is_that_of_a_model_without_those_layers(pruned, encode, skipping):
    prompt = encode("The capital of France is")
    logits = pruned(torch.tensor([prompt + skipping["token_ids"]]))[0, len(prompt) - 1 : -1]
    assert logits.argmax(-1).tolist() == skipping["token_ids"]


def test_skipped_layers_take_no_memory(ntx, flags, skipping):
    all_layers, fewer = ntx.json("plan", *flags), ntx.json("plan", *flags, "--skip-layers", 3)
    layer_bytes = 2 * 576 * (2 * 576 + 2 * 192 + 3 * 1536)
    assert sum(all_layers["pass_bytes"].values()) - sum(fewer["pass_bytes"].values()) == 3 * layer_bytes
    cache = [sum(use["kv_cache"] for use in plan["memory"].values()) for plan in (all_layers, fewer)]
    assert cache[1] * 30 == cache[0] * 27
    assert fewer["skipped"] == skipping["skipped"]


def test_a_threshold_takes_the_layers_above_it(ntx, flags, skipping):
    similarities = skipping["skipped"]["similarities"]
    third, fourth = sorted(similarities, reverse=True)[2:4]
    command = [*flags, "--skip-threshold", (third + fourth) / 2, "-p", "a", "-n", 1]
    assert ntx.json("run", *command)["skipped"]["layers"] == sorted(np.argsort(similarities)[-3:])
    again = execute(ntx.path("run"), *command).stderr
    assert b"measuring" not in again
    assert all(word in again for word in (b"lossy", b"perplexity", b"KL divergence", b"top-1 agreement"))


def test_what_cannot_work_is_refused(ntx, flags, skipping, tmp_path):
    def error(*more, status=2):
        return ntx.error("run", *flags, "-p", "a", *more, status=status)

    assert "cannot skip 30 of 30 layers" in error("--skip-layers", 30)
    assert "would skip every layer" in error("--skip-threshold", 0)
    assert "from 0 to 1" in error("--skip-threshold", 1.5)
    assert "not both" in error("--skip-threshold", 0.9, "--skip-layers", 1)
    (tmp_path / "short").write_text("Too short.")
    short = [*flags[:4], "--calibrate", tmp_path / "short", "--skip-layers", 1]
    assert "the calibration text has 3 tokens" in ntx.error("run", *short, "-p", "a")
