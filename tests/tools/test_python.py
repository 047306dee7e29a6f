"""The Python package, against the tools."""

import ctypes
import dis
import itertools
import logging
import pickle
import queue
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hub_server import REPO, Hub
from programs import execute
from python_package import ROOT, VARIED, VARIED_FLAGS, batch_texts, documented, imported
from scripted import scripted
from test_agents import CALLS, CHAT_TOOLS, HI
from test_agents import model as agent  # noqa: F401

pydantic = pytest.importorskip("pydantic")
ENDLESS = {"ignore_eos": True, "max_tokens": 4000}


@pytest.fixture(scope="module")
def package(ntx, tmp_path_factory):
    with imported(ntx, tmp_path_factory.mktemp("site")) as module:
        yield module


@pytest.fixture(scope="module")
def letters(tmp_path_factory):
    return scripted(tmp_path_factory.mktemp("python") / "a modèl.gguf")


@pytest.fixture
def llm(package, letters):
    with package.LLM(letters, device="cpu", threads=1, parallel=4) as loaded:
        yield loaded


def test_text_is_that_of_ntx_run(ntx, package, llm, letters):
    expected = ntx.json("run", "-m", letters, "--device", "cpu", "-p", "héllo", "-n", 24, "--temp", 9, "-s", 7)
    settings = {"max_tokens": 24, "temperature": 9, "seed": 7}
    result = llm.generate("héllo", **settings)
    assert (result.text, result.finish_reason, result.seed) == (expected["text"], "length", 7)
    assert (result.prompt_tokens, result.completion_tokens) == (6, 24)
    assert llm.generate(np.array(llm.tokenize("héllo")), **settings).text == result.text
    pieces = list(llm.stream("héllo", **settings))
    assert "".join(pieces) == result.text
    assert [piece.finish_reason for piece in pieces] == [None] * 24 + ["length"]
    assert len({llm.generate("héllo", max_tokens=1).seed for _ in range(3)}) == 3
    assert package.__version__ == execute(ntx.path("run"), "--version").stdout.decode().strip()


def test_the_structs_are_those_of_the_header(package):
    facts = []
    for name, kind in {"load_options": "LoadOptions", "plan": "Plan", "output": "Output"}.items():
        struct = getattr(package._library, kind)
        facts += [f"sizeof(ntx_{name}) == {ctypes.sizeof(struct)}"]
        facts += [f"offsetof(ntx_{name}, {field}) == {getattr(struct, field).offset}" for field, _ in struct._fields_]
    source = "#include <ntx/ntx.h>\n" + "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    execute("gcc", "-xc", "-fsyntax-only", "-I", ROOT / "include", "-", stdin=source.encode())


def test_a_batch_is_that_of_ntx_batch(ntx, llm, letters, tmp_path):
    lines = [{"id": name, "prompt": "same", "metadata": [name]} for name in [*range(20), "0", 'é"\n']]
    lines += [{"id": "chat", "messages": [HI], "max_tokens": 3}, {"id": "seeded", "prompt": "same", "seed": 5}]
    expected = batch_texts(ntx, letters, lines, tmp_path, "-n", 12, *VARIED_FLAGS)
    results = list(llm.batch(lines, max_tokens=12, **VARIED))
    assert [(one.id, one.text, one.metadata) for one in results] == [
        (line["id"], expected[line["id"]], line.get("metadata")) for line in lines
    ]
    assert len(set(expected.values())) == len(lines)
    assert [one.text for one in llm.batch(["same"] * 20, max_tokens=12, **VARIED)] == [*map(expected.get, range(20))]


def test_a_batch_is_lazy_and_shows_its_progress(llm, capsys):
    taken = itertools.count()
    results = llm.batch((str(number) for number in taken), max_tokens=2, progress=False)
    assert [result.id for result in itertools.islice(results, 3)] == [0, 1, 2]
    assert next(taken) <= 3 + 2 * 4
    assert capsys.readouterr().err == ""
    requests = [{"prompt": "slow", "max_tokens": 30}, {"prompt": "quick", "max_tokens": 1}]
    assert [result.id for result in llm.batch(requests, ordered=False)] == [1, 0]
    assert "2/2" in capsys.readouterr().err


def test_a_bad_request_does_not_end_a_batch(package, llm):
    bad = {
        "'temprature' is not supported": {"prompt": "a", "temprature": 1},
        "'prompt' must be given": {},
        "context": "#" * 5000,
        "'messages'": None,
        "it holds a set": {"prompt": {"a"}},
        "surrogates": "\ud800",
        "neither a pydantic model nor a dict": {"prompt": "a", "response_format": int},
    }
    *failed, good = llm.batch([*bad.values(), "a"], max_tokens=2)
    for message, result in zip(bad, failed, strict=True):
        assert message in result.error
        with pytest.raises(package.Error, match=message):
            _ = result.parsed
    assert (good.error, len(good.text)) == (None, 2)
    with pytest.raises(package.UsageError, match="not one request"):
        next(llm.batch("a prompt"))
    with pytest.raises(package.UsageError, match="no option 'temprature'"):
        next(llm.batch(["a"], temprature=1))


def test_reasoning_and_tool_calls(package, agent):  # noqa: F811
    class run(pydantic.BaseModel):
        """Runs code."""

        input: str

    llm = package.LLM(agent, device="cpu", threads=1)
    settings = {"tools": [run, CHAT_TOOLS[1]], "temperature": 0, "frequency_penalty": 1, "max_tokens": 32}
    result = llm.chat([HI], **settings)
    assert (result.reasoning, result.text, result.finish_reason) == ("Think.", "Now.", "tool_calls")
    assert [(call.name, call.arguments) for call in result.tool_calls] == CALLS
    pieces = list(llm.stream([HI], **settings))
    assert ("".join(piece.reasoning for piece in pieces), "".join(pieces)) == ("Think.", "Now.")
    assert [(call.name, call.arguments) for piece in pieces for call in piece.tool_calls] == CALLS
    outputs = [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in result.tool_calls]
    assert llm.chat([HI, result.message, *outputs], **settings).prompt_tokens > result.prompt_tokens + 50


def test_structured_output(package, llm):
    class Answer(pydantic.BaseModel):
        word: str = pydantic.Field(max_length=5)
        sure: bool

    settings = {"seed": 1, "max_tokens": 400, "logit_bias": dict.fromkeys(b" \t\r\n", -100)}
    answer = llm.chat([HI], response_format=Answer, **settings).parsed
    assert isinstance(answer, Answer)
    assert llm.chat([HI], response_format=Answer.model_json_schema(), **settings).parsed == answer.model_dump()
    assert [one.parsed for one in llm.batch([[HI]], response_format=Answer, **settings)] == [answer]
    assert llm.generate("a", grammar='root ::= "ye" "s"').text == "yes"
    with pytest.raises(package.Error, match="finish_reason is 'length'"):
        _ = llm.chat([HI], response_format=Answer, max_tokens=2).parsed


def test_tokens_logits_and_logprobs(ntx, package, letters):
    llm = package.LLM(letters, device="cpu", threads=1, batch_size=4, context=32)
    assert llm.tokenize("é<|bos|>") == [0xC3, 0xA9, 258]
    assert llm.tokenize("<|bos|>", special=False) == list(b"<|bos|>")
    assert (llm.detokenize([258] * 9 + [0xC3, 0xA9]), llm.tokenize(""), llm.detokenize([])) == (
        "<|bos|>" * 9 + "é",
        [],
        "",
    )

    expected = ntx.logits(letters, list(b"hello world"), device="cpu")
    np.testing.assert_array_equal(llm.logits("hello world"), expected, strict=True)
    np.testing.assert_array_equal(llm.logits(list(b"hello world"), last=5), expected[-5:])
    logprobs = llm.generate("hello world", max_tokens=1, temperature=0, logprobs=1).logprobs
    last = expected[-1].astype(float)
    assert logprobs["token_logprobs"] == pytest.approx([last.max() - np.logaddexp.reduce(last)], abs=1e-5)

    for wrong in ([2**32], [260], [0.5], [[1]], []):
        with pytest.raises(package.UsageError):
            llm.logits(wrong)
    with pytest.raises(package.ContextError):
        llm.logits([1] * 33)


def test_the_plan_is_that_of_ntx_plan(ntx, package, tiny):
    expected = ntx.json(
        "plan", "-m", tiny, "--device", "cpu", "-c", 100, "--cache-type", "q8_0", "-t", 1, "--host-bw", 9
    )
    options = {"device": "cpu", "context": 100, "cache_type": "q8_0", "threads": 1, "parallel": 1, "ram": "1G"}
    planned, loaded = package.plan(tiny, **options), package.LLM(tiny, **options).plan
    for plan in (planned, loaded):
        assert (plan.device, plan.context, plan.batch) == (expected["device"], 100, expected["batch"])
        assert [plan.weights_in_vram, plan.weights_in_ram, plan.weights_on_disk] == list(expected["bytes"].values())
        assert plan.ram == pytest.approx(expected["memory"]["ram"]["total"], rel=0.05)
    assert planned.tokens_per_second > 0  # Each has measured the machine.
    assert loaded.tokens_per_second is None


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"model": "absent.gguf"}, "IoError", "absent.gguf.*No such file"),
        ({"model": __file__}, "FormatError", "GGUF"),
        ({"model": "a\0b"}, "UsageError", "NUL"),
        ({"model": None}, "UsageError", "give one model"),
        ({"ram": "2M"}, "BudgetError", "RAM"),
        ({"ram": "much"}, "UsageError", "ram: .*much"),
        ({"context": -1}, "UsageError", "context cannot be -1"),
        ({"device": "gpu"}, "UsageError", "auto, cpu, cuda"),
        ({"n_ctx": 1}, "UsageError", "no option 'n_ctx', only .*context"),
        ({"chat_template": "{% if"}, "FormatError", "template"),
    ],
)
def test_a_load_fails_with_ntx_s_message(package, letters, options, kind, message):
    with pytest.raises(getattr(package, kind), match=message) as caught:
        package.LLM(**{"model": letters, "device": "cpu"} | options)
    assert repr(pickle.loads(pickle.dumps(caught.value))) == repr(caught.value)


def test_a_request_fails_with_ntx_s_message(package, llm):
    with pytest.raises(ValueError, match="'temperature' must be a number"):
        llm.generate("a", temperature="hot")
    with pytest.raises(package.ContextError, match="4096"):
        llm.chat([{"role": "user", "content": "#" * 5000}])
    stream = llm.stream("a", **ENDLESS)
    next(stream)
    llm.close()
    for use in (lambda: next(stream), lambda: llm.tokenize("a"), lambda: list(llm.batch(["a"]))):
        with pytest.raises(package.UsageError, match="closed"):
            use()


def test_notes_are_logged_and_a_template_can_be_given(package, letters, caplog):
    with caplog.at_level(logging.WARNING, "ntx"):
        llm = package.LLM(letters, device="cpu", ram="1000T", chat_template="{{ messages[0].content }}!")
    assert "RAM" in caplog.text
    assert llm.chat([HI], max_tokens=1).prompt_tokens == 3


def test_calls_can_interleave(package, llm):
    def ask(number):
        return llm.generate(str(number), max_tokens=40, seed=number, temperature=9).text

    alone = [ask(number) for number in range(8)]
    stream = llm.stream("0", max_tokens=40, seed=0, temperature=9)
    first = next(stream)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == alone
    assert first + "".join(stream) == alone[0]

    stream = llm.stream("a", **ENDLESS)
    next(stream)
    with pytest.raises(package.BusyError):
        llm.logits("a")
    del stream
    assert llm.logits("a").shape == (1, 260)


def test_the_gil_is_free_during_a_pass(package, tiny):
    llm = package.LLM(tiny, device="cpu", threads=1, batch_size=2048)
    thread = threading.Thread(target=llm.logits, args=[[5] * 2048], kwargs={"last": 1})
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Only a thread that lets go of the GIL can lose it.
    try:
        thread.start()
        places = set()
        while frame := sys._current_frames().get(thread.ident):
            places.add((frame.f_code.co_filename, frame.f_lineno))
            thread.join(0.001)
    finally:
        sys.setswitchinterval(interval)
    assert any("ntx_logits(" in open(file).readlines()[line - 1] for file, line in places)  # noqa: SIM115


INTERRUPTED = """
import signal, sys, ntx
signal.signal(signal.SIGINT, signal.default_int_handler)
llm = ntx.LLM(sys.argv[1], device="cpu", threads=1, context=200_000, batch_size=16)
try:
    print(flush=True)
    CALL
except KeyboardInterrupt:
    pass
print(llm.logits("a").shape, len(llm.generate("a", max_tokens=3).text))
"""


@pytest.mark.parametrize(
    "call",
    [
        "llm.generate('#' * 199_000)",
        "llm.logits('#' * 199_000, last=1)",
        "list(llm.batch(iter(lambda: 'a', None), ignore_eos=True))",
    ],
)
def test_ctrl_c_leaves_a_model_that_works(package, letters, call):
    command = [sys.executable, "-c", INTERRUPTED.replace("CALL", call), letters]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0] == "(1, 260) 3\n"
        finally:
            process.kill()


def interrupt(call, folder, place):
    """Runs `call` with a Ctrl-C at that place. Returns the exception, or None if `call` has fewer places.

    They are where Python runs signal handlers: the calls, returns and loops in and from the folder's code.
    """
    places = itertools.count()

    def watch(frame, event, argument):
        if not any(one.f_code.co_filename.startswith(folder) for one in (frame, frame.f_back)):
            return None
        frame.f_trace_opcodes = True
        loops = event == "opcode" and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "JUMP_BACKWARD"
        # Python itself drops what a finalizer raises.
        if (loops or event in ("call", "c_return")) and frame.f_code.co_name != "__del__" and next(places) == place:
            raise KeyboardInterrupt
        return watch

    try:
        sys.settrace(watch)
        sys.setprofile(watch)
        call()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)
        sys.settrace(None)
    assert next(places) <= place, "the interrupt was swallowed"
    return None


@pytest.mark.parametrize(
    "call",
    [
        "llm.logits('abc')",
        "llm.detokenize([70, 71])",
        "llm.generate('a', max_tokens=2)",
        "list(llm.stream([HI], max_tokens=2))",
        "list(llm.batch(['a', 'b'], max_tokens=2, progress=False))",
    ],
)
def test_ctrl_c_at_any_place_frees_the_model_for_other_threads(package, letters, call):
    # Not closed, since that would wait for ever on a lock that is left held.
    llm = package.LLM(letters, device="cpu", threads=1)
    expected = llm.logits("a")
    code = compile(call, "<call>", "eval")
    found = queue.SimpleQueue()
    for place in itertools.count():
        for stream in [llm.stream("a", **ENDLESS) for _ in range(2)]:
            next(stream)
        del stream  # The call has to drop their requests first.
        # A notebook, too, keeps the exception, and with it every frame that was left.
        error = interrupt(lambda: eval(code, {"llm": llm, "HI": HI}), package.__path__[0], place)
        if error is None:
            break
        threading.Thread(target=lambda: found.put(llm.logits("a")), daemon=True).start()
        np.testing.assert_array_equal(found.get(timeout=30), expected)
    assert place > 10


def test_a_model_from_hugging_face(ntx, package, llm, letters, monkeypatch, tmp_path):
    if not ntx.path("fetch").exists():
        pytest.skip("this build has no ntx-fetch")
    with Hub({"model-F32.gguf": letters.read_bytes()}) as hub:
        for name, value in {"HF_ENDPOINT": hub.url, "no_proxy": "*", "HOME": tmp_path, "HF_HOME": tmp_path}.items():
            monkeypatch.setenv(name, str(value))
        fetched = package.LLM(hf=f"{REPO}:F32", device="cpu")
        assert fetched.generate("a", max_tokens=9, seed=1).text == llm.generate("a", max_tokens=9, seed=1).text
        with pytest.raises(package.Error, match="Q2_K"):
            package.LLM(hf=f"{REPO}:Q2_K")


def test_the_example(ntx, package, smollm):
    assert documented("python.md", "reviews.py")
    output = execute(sys.executable, ROOT / "examples/python/reviews.py", smollm("Q8_0")).stdout.decode()
    assert output.startswith(ntx.greedy(smollm("Q8_0"), "The capital of France is", 8)["text"] + "\n")
    assert re.findall(r"^(\d) sentiment='\w+' product=", output, re.MULTILINE) == ["0", "1"]
