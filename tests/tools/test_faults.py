"""What can go wrong around a tool ends in the right result, or in an error that names the cause."""

import functools
import json
import os
import pty
import signal
import subprocess
import termios
from pathlib import Path

import pytest

from programs import execute
from server import wait_until

MIB = 1 << 20
PROMPT = ["-p", "The capital of France is", "-n", 2, "--temp", 0, "-c", 64, "--device", "cpu"]
ENDLESS = ["-p", "a", "-c", 100_000, "--temp", 0, "-t", 1]


def start(*command, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen([str(word) for word in command], **options)


def requests(count):
    return "".join(json.dumps({"id": n, "prompt": f"text {n}", "max_tokens": 4}) + "\n" for n in range(count)).encode()


@pytest.mark.parametrize("tool", ["run", "batch", "tokenize", "plan"])
def test_a_closed_pipe_is_named(ntx, tiny, tool):
    flags = {"run": ENDLESS, "batch": ["-f", "-", "-o", "-"], "tokenize": ["-p", "a"], "plan": []}[tool]
    reader, writer = os.pipe()
    os.close(reader)
    with start(ntx.path(tool), "-m", tiny, *flags, stdin=subprocess.PIPE, stdout=writer) as process:
        os.close(writer)
        _, message = process.communicate(requests(2), timeout=120)
    assert (process.returncode, b"Broken pipe" in message) == (1, True), message


def test_a_closed_stderr_does_not_stop_the_work(ntx, tiny):
    reader, writer = os.pipe()
    os.close(reader)
    with start(ntx.path("run"), "-m", tiny, *PROMPT, stderr=writer) as process:
        os.close(writer)
        text, _ = process.communicate(timeout=120)
    assert (process.returncode, text) == (0, execute(ntx.path("run"), "-m", tiny, *PROMPT).stdout)


def has_open(process, path):
    try:
        return any(file.readlink() == path for file in Path(f"/proc/{process.pid}/fd").iterdir())
    except FileNotFoundError:
        return False  # It closed a file meanwhile.


@pytest.mark.parametrize("tool", ["run", "chat", "serve"])
def test_ctrl_c_while_loading_ends_the_tool_and_says_so(ntx, smollm, tool):
    if not ntx.path(tool).exists():
        pytest.skip(f"ntx-{tool} was not built")
    flags = {"run": ["-p", "a"], "chat": [], "serve": ["--port", 0]}[tool]
    # With the terminal's output stopped, the load cannot get past its first line.
    controller, terminal = pty.openpty()
    termios.tcflow(terminal, termios.TCOOFF)
    command = [ntx.path(tool), "-m", smollm("Q8_0"), "--device", ntx.device, *flags]
    default = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with start(*command, stdin=subprocess.DEVNULL, stderr=terminal, preexec_fn=default) as process:
        wait_until(lambda: has_open(process, smollm("Q8_0")))
        process.send_signal(signal.SIGINT)
        termios.tcflow(terminal, termios.TCOON)
        assert (process.wait(60), process.stdout.read()) == (-signal.SIGINT, b"")
    shown = b""
    os.write(terminal, b"the end")
    while b"the end" not in shown:
        shown += os.read(controller, 65536)
    os.close(terminal)
    os.close(controller)
    assert b"interrupted while loading" in shown


@pytest.mark.parametrize("io", ["auto", "mmap"])
def test_a_model_that_is_cut_under_a_run_ends_it_with_only_right_text(ntx, tiny, tmp_path, io):
    model = tmp_path / "model.gguf"
    model.write_bytes(tiny.read_bytes())
    flags = [*ENDLESS, "--device", "cpu", "--io", io, "--tier", "resident" if io == "mmap" else "streaming"]
    with start(ntx.path("run"), "-m", model, *flags, bufsize=0) as process:
        first = process.stdout.read(1)
        os.truncate(model, model.stat().st_size // 2)
        rest, message = process.communicate(timeout=120)
    assert (process.returncode, f"{model}: the file was truncated".encode() in message) == (1, True), message
    whole = execute(ntx.path("run"), "-m", tiny, *flags, "-n", len(first + rest) + 16).stdout
    assert whole.startswith(first + rest)


def test_a_full_disk_stops_a_batch_which_goes_on_once_there_is_room(ntx, tiny, tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    mount = f"mount -t tmpfs -o size=8k none {tmp_path}"
    if subprocess.run([*private, "sh", "-c", mount], capture_output=True, check=False).returncode != 0:
        pytest.skip("cannot mount a small file system")
    script = f"""{mount}; cat > {tmp_path.parent}/in.jsonl
        "$@"; echo "status $?"; wc -l < {tmp_path}/out; tail -c 2 {tmp_path}/out
        mount -o remount,size=1m {tmp_path}; "$@" && cat {tmp_path}/out"""
    batch = [ntx.path("batch"), "-m", tiny, "--device", "cpu", "--parallel", 4, "-f", tmp_path.parent / "in.jsonl"]
    result = execute(*private, "sh", "-c", script, "sh", *batch, "-o", tmp_path / "out", stdin=requests(100))
    status, lines, last, *records = result.stdout.decode().split("\n")[:-1]
    assert (status, 0 < int(lines) < 100, last) == ("status 1", True, "}")
    assert b"out: cannot write: No space left on device" in result.stderr
    assert sorted(records) == sorted(execute(*batch, "-o", "-").stdout.decode().split("\n")[:-1])


@pytest.fixture
def limited_group():
    """Gives a function that makes a preexec_fn, which enters a new control group inside this process's own."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    kind, limit = ("memory", "memory.limit_in_bytes") if "memory" in groups else ("", "memory.max")
    folder = Path("/sys/fs/cgroup", kind, groups.get(kind, "").lstrip("/"), f"ntx-test-{os.getpid()}")
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a control group: {error}")

    def of_size(size):
        if not (folder / limit).exists():
            pytest.skip("the memory controller is not delegated to this process's control group")
        (folder / limit).write_text(str(size))
        return lambda: (folder / "cgroup.procs").write_text("0")

    yield of_size
    folder.rmdir()


@pytest.mark.parametrize("io", ["auto", "mmap"])
def test_a_control_group_below_the_models_size_is_kept_to(ntx, smollm, limited_group, io):
    model = smollm("F16")
    assert model.stat().st_size > 250 * MIB
    command = [ntx.path("run"), "-m", model, *PROMPT, "--io", io, "--json"]
    for budget in ([], ["--ram", "4G"]):
        result = json.loads(execute(*command, *budget, preexec_fn=limited_group(128 * MIB)).stdout)
        assert (result["text"], result["bytes"]["disk"] > 128 * MIB) == (" Paris.", True)
    assert (
        b"of RAM is free, and it takes at least"
        in execute(*command, status=1, preexec_fn=limited_group(32 * MIB)).stderr
    )


def test_nan_weights_give_errors_and_no_text(ntx, tiny, tmp_path):
    model = tmp_path / "nan.gguf"
    model.write_bytes(tiny.read_bytes()[:-4096] + b"\xff" * 4096)
    assert "NaN" in ntx.error("run", "-m", model, "-p", "a", "--device", ntx.device)
    output = execute(
        ntx.path("batch"), "-m", model, "--device", ntx.device, "-f", "-", "-o", "-", stdin=requests(3), status=1
    )
    assert ["NaN" in json.loads(line)["error"] for line in output.stdout.splitlines()] == [True] * 3
