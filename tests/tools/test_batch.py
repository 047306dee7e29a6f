"""ntx-batch as a user meets it."""

import json
import os
import resource
import signal
import subprocess
import time

import pytest

from gguf_files import rewritten
from programs import execute

CPU = ["--device", "cpu", "-t", 1]


class Job:
    def __init__(self, ntx, model, folder):
        self.ntx = ntx
        self.input = folder / "in.jsonl"
        self.output = folder / "out.jsonl"
        self.flags = ["-m", model, *CPU, "-f", self.input, "-o", self.output]

    def write(self, requests):
        self.input.write_text("".join(json.dumps(request) + "\n" for request in requests))

    def run(self, *more):
        return self.ntx.json("batch", *self.flags, *more)

    def start(self, *more):
        command = [str(word) for word in [self.ntx.path("batch"), *self.flags, *more]]
        return subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def error(self, **options):
        return self.ntx.error("batch", *self.flags, **options)

    def size(self):
        return self.output.stat().st_size if self.output.exists() else 0

    def records(self):
        assert self.output.read_bytes().endswith(b"\n")
        return sorted((json.loads(line) for line in self.output.read_bytes().splitlines()), key=lambda one: one["line"])


@pytest.fixture
def job(ntx, tiny, tmp_path):
    return Job(ntx, tiny, tmp_path)


def requests(count, tokens=8):
    return [{"id": f"r{n}", "prompt": f"text {n}", "max_tokens": 1 + n % tokens} for n in range(count)]


def test_each_result_is_what_ntx_run_gives(ntx, tiny, job):
    fields = [
        {"temperature": 0},
        {"temperature": 0.7, "top_p": 0.5, "seed": 5.0},
        {"presence_penalty": 1.5, "frequency_penalty": 0.5, "top_k": 0, "min_p": 0, "stop": None},
        {"stop": "e", "n": 1, "model": "any", "metadata": {"page": 3}},
        {},
    ]
    flags = [
        ["--temp", 0],
        ["--temp", 0.7, "--top-p", 0.5],
        ["--presence-penalty", 1.5, "--frequency-penalty", 0.5, "--top-k", 0, "--min-p", 0],
        ["--stop", "e"],
        [],
    ]
    job.write({"id": n, "prompt": 'é "quoted"\n', **more} for n, more in enumerate(fields))
    job.run("-n", 60)
    records = job.records()
    assert [record["id"] for record in records] == list(range(5))
    assert records[1]["seed"] == 5 and records[3]["finish_reason"] == "stop"
    for record, more in zip(records, flags, strict=True):
        alone = ntx.json("run", "-m", tiny, *CPU, "-p", 'é "quoted"\n', "-n", 60, "-s", record["seed"], *more)
        assert record["text"] == alone["text"]
        assert (record["prompt_tokens"], record["completion_tokens"]) == (alone["prompt_tokens"], alone["tokens"])
        assert record["finish_reason"] == ("length" if alone["finish"] == "max_tokens" else "stop")


def test_messages_go_through_the_models_template(ntx, smollm, job):
    question = "What is the capital of France?"
    system = "<|im_start|>system\nBe brief.<|im_end|>\n"
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": question}]
    prompt = f"{system}<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    job.write([{"id": 1, "messages": messages}, {"id": 2, "prompt": prompt}])
    ntx.json("batch", "-m", smollm("Q4_0"), *job.flags[2:], "-n", 12, "--temp", 0)
    chat, plain = job.records()
    assert "Paris" in chat["text"]
    assert (chat["text"], chat["prompt_tokens"]) == (plain["text"], plain["prompt_tokens"])


def test_a_template_from_a_pipe_takes_the_chat_fields_and_can_refuse_a_line(ntx, job):
    template = (
        "{{ messages[0].content or raise_exception('say something') }}{{ mood }}{{ '?' if add_generation_prompt }}"
    )
    hello = [{"role": "user", "content": "hello"}]
    refused = {
        "say something": {"messages": [{"role": "user", "content": ""}]},
        "has both": {"messages": hello, "prompt": "a"},
        "differ": {"messages": hello, "max_tokens": 1, "max_completion_tokens": 2},
        "goes with 'messages'": {"prompt": "a", "add_generation_prompt": True},
        "image_url": {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
        "cannot replace 'eos_token'": {"messages": hello, "chat_template_kwargs": {"eos_token": ""}},
    }
    served = [
        {"messages": hello, "prompt": None},
        {"prompt": "hello?", "messages": None},
        {"messages": hello, "chat_template_kwargs": {"mood": "!!"}, "add_generation_prompt": False},
        {"prompt": "hello!!"},
    ]
    job.write({"id": n, **fields} for n, fields in enumerate([*served, *refused.values()]))
    flags = [*job.flags, "-n", 8, "--temp", 0, "--chat-template", "/dev/stdin"]
    execute(ntx.path("batch"), *flags, stdin=template.encode())
    records = job.records()
    results = [(record["text"], record["prompt_tokens"]) for record in records[:4]]
    assert results[0] == results[1] != results[2] == results[3]
    for record, cause in zip(records[4:], refused, strict=True):
        assert cause in record["error"]
    execute(ntx.path("batch"), *flags, stdin=template.encode())
    assert job.records() == records


@pytest.mark.parametrize(("template", "cause"), [(None, "no chat"), (5, "no chat"), ("{% if", "line 1")])
def test_a_model_without_a_usable_template_serves_only_prompts(ntx, job, tmp_path, template, cause):
    ntx.json("synth", "tiny", "--type", "F16", "-o", tmp_path / "plain.gguf")
    settings = {"tokenizer.chat_template": template}
    job.flags[1] = rewritten(tmp_path / "plain.gguf", tmp_path / "model.gguf", settings, tokenizer=True)
    job.write([{"id": 1, "messages": [{"role": "user", "content": "a"}]}])
    error = job.error()
    assert cause in error and "--chat-template" in error and job.size() == 0
    job.write(requests(1))
    assert job.run()["done"] == 1


def test_a_bad_template_file_is_named(ntx, job, tmp_path):
    job.write(requests(1))
    file = tmp_path / "mine.jinja"
    flags = [*job.flags, "--chat-template", file]
    assert "mine.jinja: cannot open" in ntx.error("batch", *flags)
    causes = {
        "": "is empty",
        "a\n{{": "chat template, line 2",
        "a" * 10**6: "is too long",
        "{{ messages[0].content + 1 }}": "chat template, line 1",
        "chatml": "the chat template does not print the messages",
        '{"chat_template": "{{ messages[0].content }}"}': "is JSON",
    }
    for source, cause in causes.items():
        file.write_text(source)
        assert f"mine.jinja: {cause}" in ntx.error("batch", *flags)


def test_a_run_that_is_killed_again_and_again_ends_with_the_same_results(job):
    job.write(requests(400, tokens=60))
    job.run()
    expected = job.records()
    job.output.unlink()
    for _ in range(4):
        goal = job.size() + 4000
        with job.start("--parallel", 4) as process:
            while process.poll() is None and job.size() < goal:
                time.sleep(0.001)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    summary = job.run()
    assert summary["earlier"] > 0 and summary["earlier"] + summary["done"] == 400
    assert job.records() == expected


def test_output_that_is_cut_anywhere_resumes(job):
    job.write([*requests(3), {"id": "bad"}])
    job.run()
    whole, expected = job.output.read_bytes(), job.records()
    for size in [*range(0, len(whole), 37), len(whole) - 1]:
        job.output.write_bytes(whole[:size])
        job.run()
        assert job.records() == expected
    finished = job.output.read_bytes()
    assert job.run()["passes"] == 0
    assert job.output.read_bytes() == finished


def test_version_1_is_read(job):
    job.input.write_text('{"prompt": "a", "id": 1}\n{"id":2,"prompt":"b","max_tokens":1}\n')
    old = '{"id":1,"text":"x","model":"m.gguf","request":"b08659e66dc7d8c0","line":1,"version":1}\n'
    job.output.write_text(old)
    assert job.run()["earlier"] == 1
    assert job.output.read_text().startswith(old)
    job.output.write_text(old.replace('"version":1', '"version":2'))
    assert "later ntx" in job.error()


def test_a_bad_line_gets_a_record_and_the_rest_go_on(job):
    lines = {
        b'{"id": "a", "prompt": "x"': "not valid JSON",
        b'["a"]': "not a JSON object",
        b'{"prompt": "x"}': "'id' must be given",
        b'{"id": "b"}': "'prompt' or 'messages' must be given",
        b'{"id": "good", "prompt": "again"}': "same id as line 1",
        b'{"id": "c", "prompt": "\xff"}': "not valid JSON",
        b'{"id": "d", "prompt": "x", "max_token": 3}': "'max_token' is not a field",
        b'{"id": "e", "prompt": "x", "temperature": "hot"}': "'temperature' must be a number",
        b'{"id": "f", "prompt": "x", "temperature": -1}': "temperature must be 0 or more",
        b'{"id": "g", "prompt": "x", "max_tokens": 1.5}': "'max_tokens' must be a whole number",
        b'{"id": "h", "prompt": "x", "n": 2}': "'n' can only be 1",
        b'{"id": "i", "prompt": [1, 9999]}': "token 9999 is outside",
        b'{"id": "j", "prompt": "' + b"! " * 200 + b'"}': "the context holds 64",
        b'{"id": "k", "prompt": "x", "stop": ' + b"[" * 100000 + b"]" * 100000 + b"}": "levels deep",
        b'{"id": "l", "prompt": "x"}\0junk': "zero byte",
    }
    good = b'\xef\xbb\xbf{"id": "good", "prompt": "x"}'
    job.input.write_bytes(b"\r\n".join([good, b"", b" \t", *lines, b'{"id": 7, "prompt": [1, 300]}']))
    assert job.run("-c", 64, "-n", 2)["errors"] == len(lines)
    first, *errors, last = job.records()
    assert "text" in first and last["prompt_tokens"] == 2
    for number, (record, cause) in enumerate(zip(errors, lines.values(), strict=True), start=4):
        assert record["line"] == number and f"line {number}: " in record["error"] and cause in record["error"]
        assert "text" not in record


def test_a_mended_line_loses_its_error_and_added_lines_are_served(job):
    job.write([{"id": "r9", "prompt": 5}, *requests(2)])
    job.run()
    job.output.chmod(0o640)
    job.write([*requests(4)[::-1], {"id": "r9", "prompt": "5", "max_tokens": 1}])
    assert job.run()["earlier"] == 2
    assert sorted(record["id"] for record in job.records() if "text" in record) == ["r0", "r1", "r2", "r3", "r9"]
    assert len(job.records()) == 5 and job.output.stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(job.output.parent)) == ["in.jsonl", "out.jsonl"]


def test_other_files_are_never_overwritten(ntx, job):
    job.write(requests(2))
    for content in [
        "my notes",
        "my notes\n",
        "{'my': 1}",
        job.input.read_text(),
        job.input.read_text().splitlines()[0],
    ]:
        job.output.write_text(content)
        assert "line 1 is not a batch's output" in job.error()
        assert job.output.read_text() == content
    job.output.unlink()
    job.run()
    job.write([{"id": "r1", "prompt": "changed"}])
    assert 'id "r1", but of another request' in job.error()
    assert "cannot be the input" in ntx.error("batch", *job.flags[:-1], job.input, status=2)


def test_two_runs_cannot_share_an_output(job):
    job.write(requests(5000, tokens=500))
    with job.start() as process:
        while process.poll() is None and job.size() == 0:
            time.sleep(0.001)
        try:
            assert "another batch is writing" in job.error()
        finally:
            process.kill()


def test_a_write_that_fails_leaves_whole_records(job):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    job.write(requests(50))
    assert "out.jsonl: cannot write" in job.error(preexec_fn=limit_files)
    assert 0 < len(job.records()) < 50
    job.run()
    assert len(job.records()) == 50


def test_a_whole_record_without_its_line_break_is_kept(job):
    job.write(requests(1))
    job.run()
    job.output.write_bytes(job.output.read_bytes().rstrip())
    job.write(requests(2)[1:])
    job.run()
    assert sorted(record["id"] for record in job.records()) == ["r0", "r1"]


def test_lossy_results_say_so(ntx, job):
    job.write(requests(1))
    job.run("--skip-layers", 1)
    assert "lossy" in job.records()[0]["model"]
    assert b"has results from tiny.gguf (lossy" in execute(ntx.path("batch"), *job.flags).stderr


def test_the_input_and_the_samplers_stay_within_the_budget(ntx, smollm, job):
    long = [{"id": n, "prompt": "Some words. " * 600, "max_tokens": 0} for n in range(1000)]
    job.write([*long, *({"id": f"s{n}", "prompt": "a", "max_tokens": 2, "top_k": 0} for n in range(64))])
    summary = ntx.json("batch", "-m", smollm("Q4_0"), *job.flags[2:], "-c", 2048, "--ram", "180M")
    assert summary["errors"] == 0 and summary["peak_ram"] <= 180 << 20


def test_pipes_and_progress(ntx, tiny):
    text = "".join(json.dumps(request) + "\n" for request in requests(5))
    result = execute(ntx.path("batch"), "-m", tiny, *CPU, "-f", "-", "-o", "-", stdin=text.encode("utf-16"))
    assert len(result.stdout.splitlines()) == 5
    assert b" of 5 done; " in result.stderr and b" left\n" in result.stderr
