"""Converted models against transformers."""

import json

import numpy as np
import pytest

from programs import relative_error

gguf = pytest.importorskip("gguf")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

# The KV cache is F16, and so are the weights of an F16 file.
TOLERANCE = 0.01
# With a context of 32, a head's pairs fall into all three of the scaling's bands.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEXT = "It's 20245 o'clock,  and THEY'RE here.\r\n\n  Việt 🦙<|end|> x"


def reference_logits(folder, tokens):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def save_llama3_tokenizer(folder):
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors, trainers

    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(LLAMA3_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=290, special_tokens=["<|begin|>", "<|end|>"], initial_alphabet=alphabet)
    tokenizer.train_from_iterator([TEXT], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<|begin|> $A", special_tokens=[("<|begin|>", 0)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def save_random_llama(folder, dtype):
    """Has all that SmolLM2 lacks: RoPE scaling, biases, a head size of its own, an output matrix, and shards."""
    config = transformers.LlamaConfig(
        vocab_size=320,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        max_position_embeddings=256,
        rope_parameters=dict(LLAMA3_ROPE),
        attention_bias=True,
        mlp_bias=True,
        tie_word_embeddings=False,
        bos_token_id=0,
        eos_token_id=[1, 5],
    )
    torch.manual_seed(1)
    model = transformers.LlamaForCausalLM(config)
    for name, weights in model.named_parameters():
        torch.nn.init.normal_(weights, mean=1 if "norm" in name else 0, std=0.15)
    model.to(dtype).save_pretrained(folder, max_shard_size="100KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    return save_llama3_tokenizer(folder)


@pytest.mark.parametrize("name", ["F16", "BF16"])
def test_smollm_gives_the_logits_of_transformers(ntx, smollm, smollm_folder, english_text, name):
    tokens = transformers.AutoTokenizer.from_pretrained(smollm_folder).encode(english_text.read_text()[:600])
    error = relative_error(ntx.logits(smollm(name), tokens), reference_logits(smollm_folder, tokens))
    print(f"{name}: relative error {error:.5f}")
    assert error < TOLERANCE


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_random_llama_3_gives_the_logits_of_transformers(ntx, tmp_path, dtype):
    save_random_llama(tmp_path, getattr(torch, dtype))
    ntx.json("convert", tmp_path, "-o", tmp_path / "model.gguf")
    tokens = np.random.default_rng(1).integers(0, 320, 100).tolist()
    error = relative_error(ntx.logits(tmp_path / "model.gguf", tokens), reference_logits(tmp_path, tokens))
    print(f"{dtype}: relative error {error:.5f}")
    assert error < TOLERANCE


def test_llama_cpp_runs_a_converted_llama_3_like_transformers(ntx, llama_cpp, tmp_path):
    expected = save_random_llama(tmp_path, torch.bfloat16).encode(TEXT).ids
    model = tmp_path / "model.gguf"
    ntx.json("convert", tmp_path, "-o", model)
    assert gguf.GGUFReader(model).fields["tokenizer.ggml.pre"].contents() == "llama-bpe"
    assert ntx.json("tokenize", "-m", model, "-p", TEXT) == expected
    assert json.loads(llama_cpp.run("tokenize", "-m", model, "-p", TEXT, "--ids", "--log-disable").stdout) == expected
    tokens, logits = llama_cpp.last_logits(model, TEXT, tmp_path)
    assert relative_error(logits, reference_logits(tmp_path, tokens)[-1]) < TOLERANCE


def test_both_spellings_of_rope_give_the_same_file(ntx, tmp_path):
    save_random_llama(tmp_path, torch.bfloat16)
    ntx.json("convert", tmp_path, "-o", tmp_path / "new.gguf")
    config = json.loads((tmp_path / "config.json").read_text())
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    (tmp_path / "config.json").write_text(json.dumps(config))
    ntx.json("convert", tmp_path, "-o", tmp_path / "old.gguf")
    assert (tmp_path / "old.gguf").read_bytes() == (tmp_path / "new.gguf").read_bytes()
