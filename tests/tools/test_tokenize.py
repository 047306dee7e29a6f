"""ntx-tokenize: its input and output, and its ids against llama.cpp's and Hugging Face's."""

import itertools
import json
import random
import subprocess

import gguf
import pytest
import tokenizers

from programs import folder_from

# The pattern in Mistral's tokenizer.json files.
TEKKEN_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTE_CHARACTERS = gguf.vocab.bytes_to_unicode()
CONTROL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
ASCII_PARTS = [
    *" \n\t\r/.,'\"<>$_-",
    *["  ", "\r\n", "\n\n", "the", " The", "HTTP", "camelCase", "I", "'s", "'LL", "'ve", "7", "2024", "1000000"],
    *["<|im_start|>", "<|im_end|>", "<|im_", "<s>", "</s>", "://", "\x0b", "\x1c", "\x04"],
]
UNICODE_PARTS = [
    *"éÉßǅʰ½²٣歪の한🦙—“▁\u0301\u00a0\u0085\u180e\u2003\u2028\u200b\u3000",
    *["Привет", "ΑΘΗΝΑ", "हिन्दी", "ภาษาไทย", " Việt"],
]


def mixed_text(parts):
    return "".join(random.Random(1).choices(parts, k=20_000))


def run(*arguments, stdin=b""):
    command = [folder_from("NTX_TOOLS") / "ntx-tokenize", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, check=False)


def ids(model, text, *flags):
    result = run("-m", model, "-f", "-", "--json", *flags, stdin=text if isinstance(text, bytes) else text.encode())
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def llama_cpp_ids(model, text, *flags):
    tool = folder_from("NTX_LLAMA_CPP") / "llama-tokenize"
    command = [tool, "-m", model, "--stdin", "--ids", "--no-escape", "--log-disable", *flags]
    return json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)


def hugging_face_ids(description, text):
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(description))
    if hasattr(tokenizer, "compile"):  # From version 1.0, which transformers does not take yet.
        tokenizer = tokenizer.compile()
    return list(tokenizer.encode(text).ids)


def write_vocabulary(path, tokens, merges, pre, control=CONTROL):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    if pre:
        writer.add_tokenizer_pre(pre)
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def spelled(text):
    """The bytes of a text as byte-level BPE writes them."""
    return "".join(BYTE_CHARACTERS[byte] for byte in text.encode())


@pytest.fixture(scope="module")
def eager():
    """Tokens and merges that join any two neighbouring bytes, so that a cut in the wrong place changes the ids."""
    parts = [spelled(part) for part in ASCII_PARTS + UNICODE_PARTS]
    pairs = sorted({pair for first in parts for second in parts for pair in itertools.pairwise(first + second)})
    random.Random(2).shuffle(pairs)
    # No merge leads to the words, which only some pre-tokenizers look up whole.
    words = [spelled(word) for word in ("the", " The", "HTTP")]
    return [*CONTROL, *BYTE_CHARACTERS.values(), *map("".join, pairs), *words], [" ".join(pair) for pair in pairs]


@pytest.fixture(scope="module")
def model(eager, tmp_path_factory):
    return write_vocabulary(tmp_path_factory.mktemp("vocabulary") / "eager.gguf", *eager, "llama-bpe")


@pytest.mark.parametrize("pre", ["llama-bpe", "qwen2", "gpt-2", "smollm", "starcoder", "tekken", None])
@pytest.mark.parametrize("flags", [[], ["--no-bos", "--no-parse-special"]])
def test_bpe_agrees_with_llama_cpp(eager, tmp_path, pre, flags):
    model = write_vocabulary(tmp_path / "model.gguf", *eager, pre)
    # llama.cpp's tekken pattern knows the case of ASCII letters only.
    text = mixed_text(ASCII_PARTS if pre == "tekken" else ASCII_PARTS + UNICODE_PARTS)
    assert ids(model, text, *flags) == llama_cpp_ids(model, text, *flags)


@pytest.mark.parametrize("flags", [[], ["--no-bos", "--no-parse-special"]])
def test_spm_agrees_with_llama_cpp(flags):
    model = folder_from("NTX_TEST_DATA") / "tokenizers/llama-spm.gguf"
    text = mixed_text(ASCII_PARTS + UNICODE_PARTS)
    assert ids(model, text, *flags) == llama_cpp_ids(model, text, *flags)


def test_tekken_agrees_with_its_original_pattern(eager, tmp_path):
    tokens, merges = eager
    steps = [
        {"type": "Split", "pattern": {"Regex": TEKKEN_PATTERN}, "behavior": "Isolated", "invert": False},
        {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False},
    ]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    description = {
        "version": "1.0",
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "ignore_merges": True},
    }
    model = write_vocabulary(tmp_path / "model.gguf", tokens, merges, "tekken")
    text = mixed_text(ASCII_PARTS + UNICODE_PARTS)
    assert ids(model, text, "--no-bos", "--no-parse-special") == hugging_face_ids(description, text)


def test_smollm_agrees_with_its_publisher(tmp_path):
    description = json.loads((folder_from("NTX_TEST_MODEL") / "tokenizer.json").read_bytes())
    vocabulary, merges = description["model"]["vocab"], description["model"]["merges"]
    control = {token["content"] for token in description["added_tokens"]}
    model = write_vocabulary(tmp_path / "model.gguf", sorted(vocabulary, key=vocabulary.get), merges, "smollm", control)
    text = mixed_text(ASCII_PARTS + UNICODE_PARTS)
    assert ids(model, text) == llama_cpp_ids(model, text)
    # The vocabulary lacks the byte 0x04. Hugging Face drops it before merging; ntx and llama.cpp do so after.
    text = text.replace("\x04", "")
    assert ids(model, text) == hugging_face_ids(description, text)


def test_plain_output_has_a_line_for_each_token(tmp_path):
    model = write_vocabulary(tmp_path / "model.gguf", ["<s>", "a", "Ċ", "Ã", "©", "Ã©"], ["Ã ©"], "llama3", {"<s>"})
    result = run("-m", model, "-p", b"a\n\xc3\xa9\xc3")
    lines = [line.strip() for line in result.stdout.decode().splitlines()]
    assert lines == ['0 "<s>"', '1 "a"', r'2 "\n"', '5 "é"', r'3 "\xC3"']
    assert result.stderr == b""


def test_a_file_a_pipe_and_a_prompt_give_the_same(model, tmp_path):
    text = " one\r\ntwo \\n\n"
    file = tmp_path / "a text.txt"
    file.write_bytes(text.encode())
    for source in (["-f", file], ["-f", "/dev/stdin"], ["-p", text]):
        assert json.loads(run("-m", model, "--json", *source, stdin=text.encode()).stdout) == ids(model, text)
    assert ids(model, "") == json.loads(run("-m", model, "--json", "-p", "").stdout) == [0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_says_how_to_read(model, encoding):
    text = "a é 歪 🦙\r\n"
    assert ids(model, ("\ufeff" + text).encode(encoding)) == ids(model, text)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\xff\xfea\x00b", "half a character at byte 4"),
        (b"\xff\xfe\x3e\xd8a\x00", "half a character at byte 2"),
        ("\ufeffa".encode("utf-32-le"), "UTF-32"),
        (None, "cannot open: No such file"),
    ],
)
def test_an_unreadable_text_is_named_with_the_cause(model, tmp_path, content, cause):
    file = tmp_path / "text.txt"
    if content:
        file.write_bytes(content)
    result = run("-m", model, "-f", file)
    assert (result.returncode, result.stdout) == (1, b"")
    assert f"{file}: " in result.stderr.decode()
    assert cause in result.stderr.decode()


def test_a_folder_is_not_a_text(model, tmp_path):
    assert b"is a folder" in run("-m", model, "-f", tmp_path).stderr


@pytest.mark.parametrize("source", [[], ["-p", "a", "-f", "-"]])
def test_exactly_one_text_is_needed(model, source):
    assert run("-m", model, *source).returncode == 2


@pytest.mark.parametrize(("pre", "status", "message"), [("falcon", 1, b"'falcon'"), (None, 0, b"pre is missing")])
def test_a_doubtful_pre_tokenizer_is_reported(tmp_path, pre, status, message):
    result = run("-m", write_vocabulary(tmp_path / "model.gguf", ["a", "aa"], ["a a"], pre), "-p", "a")
    assert result.returncode == status
    assert message in result.stderr
