"""Files as people have them: each works, or gets a message that says what it is and what to do."""

import json
import shutil

import pytest

from programs import execute

GREEDY = ["-n", 8, "--temp", 0, "--device", "cpu"]
ENCODINGS = ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]


def continuation(ntx, model):
    return ntx.json("run", "-m", model, "-p", "hello", *GREEDY)["token_ids"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 42\n", "fetch that with `git lfs pull`"),
        (b"<!DOCTYPE html>\n<html><title>404</title>", "is an HTML or XML page; the download fetched that instead"),
        (b"\x02\0\0\0\0\0\0\0{}", "is a safetensors file, not GGUF; run ntx-convert on its folder"),
    ],
)
def test_what_is_mistaken_for_a_model_is_named(ntx, tmp_path, content, message):
    (tmp_path / "model.gguf").write_bytes(content)
    assert message in ntx.error("run", "-m", tmp_path / "model.gguf", "-p", "a")


def test_a_safetensors_folder_is_sent_to_the_converter(ntx, smollm_folder):
    assert "ntx-convert" in ntx.error("run", "-m", smollm_folder, "-p", "a")


@pytest.mark.parametrize("name", ["sha256-" + "6a0746a1" * 8, "My Models (é)/a model.v2.GGUF"])
def test_a_model_needs_no_particular_name(ntx, tiny, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    assert continuation(ntx, shutil.copy(tiny, tmp_path / name)) == continuation(ntx, tiny)


def test_any_shard_stands_for_the_model_and_a_missing_one_is_named(ntx, tiny, tmp_path):
    ntx.json("synth", "tiny", "--type", "Q8_0", "--shards", 3, "-o", tmp_path / "a model.gguf")
    first, second, third = sorted(tmp_path.iterdir())
    assert continuation(ntx, second) == continuation(ntx, tiny)
    for missing, number in ((third, 3), (first, 1)):
        missing.unlink()
        assert f"{missing}: shard {number} of 3 is missing" in ntx.error("run", "-m", second, "-p", "a")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_prompt_from_windows(ntx, tiny, tmp_path, encoding):
    text = "a café, 歪 🦙"
    (tmp_path / "prompt").write_bytes(f"{text}\r\n".encode(encoding))
    results = [ntx.json("run", "-m", tiny, *source, *GREEDY) for source in (["-f", tmp_path / "prompt"], ["-p", text])]
    assert len({(result["prompt_tokens"], result["text"]) for result in results}) == 1


def test_a_prompt_that_is_not_unicode_is_refused_unless_it_was_only_cut(ntx, tiny, tmp_path):
    prompt = tmp_path / "prompt"
    for content, byte in (("a café.".encode("cp1252"), 5), (b"GGUF\x03\0\0\0", 5)):
        prompt.write_bytes(content)
        assert f"is not UTF-8 text at byte {byte}; save it as UTF-8" in ntx.error("run", "-m", tiny, "-f", prompt)
    prompt.write_bytes("a café".encode()[:-1])
    assert ntx.json("run", "-m", tiny, "-f", prompt, *GREEDY)["tokens"] == 8


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_requests_from_windows(ntx, tiny, encoding):
    lines = [json.dumps({"id": f"é{n}", "prompt": "a café 🦙" * n}, ensure_ascii=False) for n in (1, 2)]

    def results(content):
        output = execute(ntx.path("batch"), "-m", tiny, "-f", "-", "-o", "-", *GREEDY, stdin=content).stdout
        return {record["id"]: record["text"] for record in map(json.loads, output.splitlines())}

    expected = results("\n".join(lines).encode())
    assert set(expected) == {"é1", "é2"}
    assert results(("\r\n".join(lines) + "\r\n").encode(encoding)) == expected


def test_a_chat_refuses_input_that_is_not_text(ntx, smollm, tmp_path):
    command = [ntx.path("chat"), "-m", smollm("Q8_0"), *GREEDY]
    assert b"is not UTF-8 text at byte 1" in execute(*command, stdin=b"h\xe9llo\n", status=1).stderr
    for source, cause in (("/dev/zero", b"is not UTF-8 text at byte 0"), (tmp_path, b"Is a directory")):
        assert cause in execute("sh", "-c", '"$@" < "$0"', source, *command, status=1).stderr


def test_numbers_in_flags_mean_what_they_say(ntx, tiny, tmp_path):
    sizes = [ntx.json("synth", "tiny", "--layers", n, "-o", tmp_path / "a.gguf")["tensor_bytes"] for n in ("010", "10")]
    assert sizes[0] == sizes[1]
    assert "'-1' is not a whole number" in ntx.error("synth", "tiny", "-s", -1, "-o", tmp_path / "a.gguf", status=2)
    for flag in ("--temp", "--top-k", "--skip-threshold"):
        assert f"{flag}: needs a number" in ntx.error("run", "-m", tiny, "-p", "a", flag, "", status=2)
