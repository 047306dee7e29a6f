"""The programs in examples/, on SmolLM2-135M."""

import re
import shutil

import numpy as np
import pytest

from programs import execute

PROMPT = "The capital of France is"


def run_example(ntx, name, *arguments, **options):
    result = execute(ntx.folder.parent / "examples" / name, *arguments, **options)
    return result.stdout.decode(), result.stderr.decode()


def numbers(text):
    return [int(number) for number in re.findall(r"\d+", text)]


def test_generate(ntx, smollm):
    text, _ = run_example(ntx, "generate", smollm("Q8_0"), PROMPT)
    assert text == ntx.greedy(smollm("Q8_0"), PROMPT, 32)["text"] + "\n"


@pytest.mark.parametrize("draft", [[], ["Q4_0"]])
def test_speculate(ntx, smollm, draft):
    prompt = "red green blue " * 4 + "red"
    text, report = run_example(ntx, "speculate", smollm("Q8_0"), prompt, *map(smollm, draft))
    assert text == ntx.greedy(smollm("Q8_0"), prompt, 32)["text"] + "\n"
    tokens, passes, accepted, drafted = numbers(report)
    assert passes < tokens / 1.5
    assert 0 < accepted <= drafted


def test_batch(ntx, smollm):
    prompts = [PROMPT, "def fibonacci(n):", "Once upon a time"]
    text, report = run_example(ntx, "batch", smollm("Q8_0"), *prompts)
    for index, prompt in enumerate(prompts):
        assert f"[{index}] {prompt}{ntx.greedy(smollm('Q8_0'), prompt, 16)['text']}\n" in text
    tokens, passes = numbers(report)
    assert passes <= 17 < tokens


def test_custom_policies(ntx, smollm):
    model = smollm("Q8_0")
    text, report = run_example(ntx, "custom_policies/custom-policies", model, PROMPT)
    assert text == ntx.greedy(model, PROMPT, 8)["text"] + "\n"
    # The layers from 20 on, and the output matrix, which this model ties to its embeddings.
    tensors = pytest.importorskip("gguf").GGUFReader(model).tensors
    streamed = [t for t in tensors if len(t.shape) == 2 and re.match(r"blk\.2\d\.|token_embd", t.name)]
    each_pass, read = numbers(report)
    assert each_pass == sum(tensor.n_bytes for tensor in streamed)
    assert read >= 8 * each_pass


def round_as_curved4(weights):
    odd = np.arange(-15, 16, 2)
    levels = (odd * (np.abs(odd) + 17) / 480).astype(np.float32)
    blocks = weights.astype(np.float32).reshape(-1, 32)
    peaks = np.abs(blocks).max(axis=1, keepdims=True)
    nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, blocks / peaks)
    return (levels[nearest] * peaks).reshape(weights.shape)


def test_custom_format(ntx, llama_cpp, smollm, smollm_folder, english_text, tmp_path):
    """Runs on the GPU if NTX_TEST_DEVICE says so. llama.cpp scores the same rounding, done here and stored as F16."""
    encoded = tmp_path / "curved4.gguf"
    output, _ = run_example(ntx, "custom_format/custom-format", smollm_folder, encoded, english_text, ntx.device)
    text, figure = output.rsplit("\nperplexity ", 1)

    rounded = shutil.copy(smollm("F16"), tmp_path / "rounded.gguf")
    tensors = pytest.importorskip("gguf").GGUFReader(rounded, "r+").tensors
    matrices = [tensor for tensor in tensors if tensor.name.startswith("blk.") and len(tensor.shape) == 2]
    for matrix in matrices:
        matrix.data[:] = round_as_curved4(matrix.data)
    saved = sum(matrix.n_elements for matrix in matrices) * (16 - 4.5) / 8
    assert encoded.stat().st_size == pytest.approx(rounded.stat().st_size - saved, abs=1024)

    arguments = ["-f", english_text, "-c", 128, "--chunks", 2, "-b", 128]
    expected, unrounded = (llama_cpp.perplexity("-m", model, *arguments) for model in (rounded, smollm("F16")))
    print(f"Curved4 on {ntx.device}: {float(figure)}; llama.cpp {expected}, and without the rounding {unrounded}")
    assert float(figure) == pytest.approx(expected, rel=0.003)
    assert expected > 1.02 * unrounded
    assert text.rstrip() == PROMPT + llama_cpp.greedy(rounded, PROMPT, 6).rstrip()


@pytest.mark.parametrize("name", ["generate", "speculate", "batch", "custom_policies/custom-policies"])
def test_a_missing_model_is_named(ntx, name, tmp_path):
    assert "usage: " in run_example(ntx, name, status=2)[1]
    assert "absent.gguf: " in run_example(ntx, name, tmp_path / "absent.gguf", PROMPT, status=1)[1]
