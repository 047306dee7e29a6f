"""Granite's mixture and SmolLM3 with their trained weights, beside transformers and llama.cpp.

NTX_TEST_TRAINED names a folder that holds the publishers' folders, under the names below. `pytest -rP` shows the figures.
"""

import functools
import re
import shutil

import numpy as np
import pytest

from programs import folder_from

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

GRANITE = "granite-3.1-1b-a400m-instruct"
MODELS = [GRANITE, "SmolLM3-3B"]
TOLERANCES = {"F16": 0.002, "Q8_0": 0.015, "Q4_0": 0.015}
PROMPTS = ["The capital of France is", "def fibonacci(n):"]
QUESTIONS = [
    "Tell the history of the Roman Empire at length.",
    "Write a long story about a lighthouse keeper.",
    "Write a Python module that parses and evaluates arithmetic expressions.",
    "Write a C++ class for an LRU cache, with tests.",
    "Work out step by step how long 240 km at 80 km/h and 90 km at 60 km/h take. Then solve two similar problems.",
    "Erkläre ausführlich, wie die Photosynthese funktioniert.",
    "请详细介绍中国古代的四大发明。",
    "Расскажи подробно об истории Москвы.",
]
MIB = 1 << 20


@pytest.fixture(scope="module")
def converted(ntx, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")

    @functools.cache
    def of_type(name, kind):
        path = folder / f"{name}-{kind}.gguf"
        ntx.json("convert", folder_from("NTX_TEST_TRAINED") / name, "--type", kind, "-o", path)
        return path

    yield of_type
    shutil.rmtree(folder)


@pytest.mark.parametrize("name", MODELS)
def test_greedy_tokens_are_those_of_transformers(ntx, converted, name):
    ours = [ntx.greedy(converted(name, "F16"), prompt, 24) for prompt in PROMPTS]
    folder = folder_from("NTX_TEST_TRAINED") / name
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for prompt, result in zip(PROMPTS, ours, strict=True):
        print(repr(prompt + result["text"]))
        start = tokenizer.encode(prompt)
        assert result["prompt_tokens"] == len(start)
        assert len(result["token_ids"]) > 1
        # One pass gives its choice after each of ntx's tokens, so they agree exactly if its own decoding would.
        with torch.no_grad():
            choices = model(torch.tensor([start + result["token_ids"]])).logits[0].argmax(-1)
        assert choices[len(start) - 1 : -1].tolist() == result["token_ids"]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", TOLERANCES)
def test_perplexity_agrees(ntx, llama_cpp, converted, english_text, name, kind):
    arguments = ["-m", converted(name, kind), "-f", english_text, "-c", 512, "--chunks", 2, "-b", 512]
    ours, theirs = ntx.perplexity(*arguments), llama_cpp.perplexity(*arguments)
    print(f"{name} {kind}: ntx {ours:.4f}, llama.cpp {theirs:.4f} ({ours / theirs - 1:+.2%})")
    assert ours == pytest.approx(theirs, rel=TOLERANCES[kind])


def test_granite_gives_the_same_bits_under_every_budget(ntx, converted):
    model = converted(GRANITE, "Q8_0")
    tokens = ntx.json("tokenize", "-m", model, "-p", "Rivers carry water from the hills to the sea, and")
    flags = ["-m", model, "--device", "cpu", "-c", len(tokens)]
    least = int(re.search(r"--ram (\d+)M", ntx.error("plan", *flags, "--ram", "1M"))[1])
    resident = ntx.logits(model, tokens, device="cpu", rows=4)
    streamed = []
    for more in (0, 60, 200, 500, 900):
        streamed.append(ntx.json("plan", *flags, "--ram", f"{least + more}M")["experts"]["streamed_matrix_bytes"])
        assert (ntx.logits(model, tokens, device="cpu", rows=4, ram=(least + more) * MIB) == resident).all()
    assert streamed[0] > streamed[1] > streamed[2] == 0


@pytest.fixture(scope="module")
def answers():
    """SmolLM3's final hidden states while it answers the questions, as [question][token], and its output matrix."""
    folder = folder_from("NTX_TEST_TRAINED") / "SmolLM3-3B"
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, enable_thinking=False, padding=True, return_tensors="pt", return_dict=True
    )
    states = []
    model.lm_head.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0][:, -1].float()))
    torch.manual_seed(0)
    model.generate(**prompts, min_new_tokens=256, max_new_tokens=256, do_sample=True, temperature=0.7, top_k=20)
    return torch.stack(states, 1), model.lm_head.weight.detach().float()


def test_a_drafts_shortlist_has_nearly_all_the_probability(ntx, converted, answers):
    states, output = answers
    model = converted("SmolLM3-3B", "Q8_0")
    kept = []
    for own in states:
        listed = np.frombuffer(ntx.probe("shortlists", model, data=own.numpy()), np.int32).reshape(len(own), -1)
        probabilities = (own @ output.T / 0.7).softmax(-1)
        kept.append(probabilities.gather(1, torch.tensor(listed, dtype=torch.int64)).sum(1).mean().item())
    print(f"{listed.shape[1]} tokens have {np.mean(kept):.2%}:", *(f"{part:.2%}" for part in kept))
    assert min(kept) > 0.97
    assert np.mean(kept) > 0.99
