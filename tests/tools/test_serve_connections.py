"""ntx-serve's connections: keep-alive, deadlines, crowds and slow readers, over plain sockets."""

import contextlib
import gzip
import http.client
import json
import resource
import select
import socket
import threading
import time
import zlib
from pathlib import Path

import pytest

from scripted import scripted
from server import Server

TEXT = "/v1/completions"
SHORT = json.dumps({"prompt": "a", "max_tokens": 2, "temperature": 0}).encode()
HEALTH = b"GET /health HTTP/1.1\r\n\r\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted(tmp_path_factory.mktemp("plain") / "plain.gguf")


@pytest.fixture(scope="module")
def server(ntx, model):
    with Server(ntx, model, "-t", 1) as started:
        yield started


@pytest.fixture
def connect():
    """Opens a socket, which lasts until the test ends, and sends some bytes."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    with contextlib.ExitStack() as sockets:

        def opened(server, data=b"", receive_buffer=None):
            one = sockets.enter_context(socket.socket())
            if receive_buffer:
                one.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
            one.settimeout(60)
            one.connect(("127.0.0.1", server.port))
            one.sendall(data)
            return one

        yield opened
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def head(size, *lines, version="1.1"):
    length = [] if size is None else [f"Content-Length: {size}"]
    return "\r\n".join([f"POST {TEXT} HTTP/{version}", *length, *lines, "", ""]).encode()


def post(**fields):
    body = json.dumps(fields).encode()
    return head(len(body)) + body


def response_on(one):
    with http.client.HTTPResponse(one) as response:
        response.begin()
        return response.status, response.headers, response.read()


def until_closed(one):
    with one.makefile("rb") as file:
        return file.read()


def readable(sockets):
    poll = select.poll()
    for one in sockets:
        poll.register(one, select.POLLIN)
    ready = dict(poll.poll(0))
    return [one.fileno() in ready for one in sockets]


@contextlib.contextmanager
def dripping(sockets):
    stop = threading.Event()

    def drip():
        while not stop.wait(0.1):
            for one in sockets:
                with contextlib.suppress(OSError):
                    one.send(b"a")

    thread = threading.Thread(target=drip)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def threads_of(server):
    return list(Path(f"/proc/{server.process.pid}/task").iterdir())


def test_a_crowd_of_idle_and_dripping_connections_holds_up_nothing(ntx, model, connect):
    def usual_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    # No deadline can be what lets the others through.
    with Server(ntx, model, "-t", 1, "--timeout", 3600, preexec_fn=usual_limit) as server:
        assert server.ask(TEXT, SHORT)[0] == 200
        threads, before = len(threads_of(server)), server.resident_bytes()
        idle = [connect(server) for _ in range(1000)]
        slow = [connect(server, b"GET /health HTTP/1.1\r\nX: " if n < 10 else head(100_000)) for n in range(100)]
        with dripping(slow):
            assert server.ask("/health")[0] == server.ask(TEXT, SHORT)[0] == 200
            assert server.ask(TEXT, {"prompt": "a", "max_tokens": 1, "user": "u" * 100_000})[0] == 200
            start = time.monotonic()
            assert server.health()["waiting"] == 0
            print(f"/health: {time.monotonic() - start:.4f} s; {(server.resident_bytes() - before) // 1100} bytes each")
            assert not any(readable(idle + slow))
            assert len(threads_of(server)) <= threads
            start = time.monotonic()
            server.process.terminate()
            assert server.process.wait(60) == 0
            print(f"SIGTERM: {time.monotonic() - start:.3f} s")


def test_the_oldest_idle_connections_give_way_and_a_running_request_does_not(ntx, smollm, connect):
    def low_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    with Server(ntx, smollm("Q8_0"), "-t", 1, "-c", 8192, preexec_fn=low_limit) as server:
        running = connect(server, post(prompt="Once", ignore_eos=True))
        server.wait_for(1, 0)
        crowd = [connect(server, [b"", b"GET /", head(100)][n % 3]) for n in range(300)]
        assert server.health()["running"] == 1
        closed = readable(crowd)
        assert (all(closed[:200]), any(closed[-30:]), readable([running])) == (True, False, [False])


def test_dripping_does_not_extend_a_deadline(ntx, model, connect):
    with Server(ntx, model, "-t", 1, "--timeout", 1) as server:
        idle, used, headers = connect(server), connect(server, HEALTH), connect(server, b"GET / HTTP/1.1\r\nX: ")
        bodies = [connect(server, head(100_000) + b" " * sent) for sent in (0, 50_000)]
        with dripping([headers, *bodies]):
            assert [response_on(one)[0] for one in bodies] == [408, 408]
            assert until_closed(idle) == b""
            assert until_closed(used).startswith(b"HTTP/1.1 200 OK\r\n")
            with contextlib.suppress(ConnectionResetError):
                assert until_closed(headers) == b""


def test_a_connection_serves_many_requests_in_their_order(server, connect):
    expected = server.ask(TEXT, SHORT)[1]["choices"]
    one = connect(server)
    for _ in range(3):
        one.sendall(head(len(SHORT)) + SHORT)
        assert json.loads(response_on(one)[2])["choices"] == expected
        one.sendall(post(prompt="a", max_tokens=2, stream=True))
        assert response_on(one)[2].endswith(b"data: [DONE]\n\n")
        one.sendall(post(prompt=7))
        assert response_on(one)[0] == 400
    last = b"HEAD /v1/models/a%2Fb?c=d HTTP/1.1\r\nConnection: close\r\n\r\n"
    one.sendall(head(len(SHORT)) + SHORT + b"\r\n" + HEALTH + last)
    _, completion, health, name = until_closed(one).split(b"HTTP/1.1 200 OK\r\n")
    assert (b"choices" in completion, b"passes" in health, name.endswith(b"\r\n\r\n")) == (True, True, True)


def test_the_rest_of_a_refused_body_is_not_taken_for_a_request(server, connect):
    one = connect(server, head(len(HEALTH), "Origin: http://other.example") + HEALTH)
    answer = until_closed(one)
    assert (answer.count(b"HTTP/1.1 "), answer[9:12], b"Connection: close" in answer) == (1, b"403", True)


def test_bodies_come_in_every_usual_way(server, connect):
    long = SHORT + b" " * 50_000
    expected = server.ask(TEXT, SHORT)[1]["choices"]
    for encoding, body in [("gzip", gzip.compress(long)), ("deflate", zlib.compress(long)), ("identity", long)]:
        for form in [body, [body[at : at + 7] for at in range(0, len(body), 7)]]:
            assert server.ask(TEXT, form, headers={"Content-Encoding": encoding})[1]["choices"] == expected
    for body in [SHORT, gzip.compress(SHORT)[:-4], gzip.compress(SHORT) + b"x"]:
        assert server.ask(TEXT, body, headers={"Content-Encoding": "gzip"})[0] == 400

    one = connect(server, head(len(long), "Expect: 100-continue"))
    assert one.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    one.sendall(long)
    assert response_on(one)[0] == 200
    assert connect(server, head(10**9, "Expect: 100-continue")).recv(12) == b"HTTP/1.1 413"

    one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for chunks, status in [(b"%x\r\n%s\r\n" % (len(SHORT), SHORT), 200), (b"", 400)]:
        for byte in head(None, "Transfer-Encoding: chunked") + chunks + b"0\r\n\r\n":
            one.send(bytes([byte]))
            time.sleep(0.002)
        assert response_on(one)[0] == status


def test_http_1_0_gets_a_stream_without_chunks(server, connect):
    body = json.dumps({"prompt": "a", "max_tokens": 2, "stream": True}).encode()
    events = until_closed(connect(server, head(len(body), version="1.0") + body)).split(b"\r\n\r\n")[1]
    assert (events.startswith(b"data: {"), events.endswith(b"data: [DONE]\n\n")) == (True, True)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"Hello\r\n\r\n", 400),
        (head("x"), 400),
        (head(1, "Content-Length: 2"), 400),
        (head(5, "Transfer-Encoding: chunked") + b"0\r\n\r\n", 400),
        (head(None, "Transfer-Encoding: gzip"), 400),
        (head(None, "Transfer-Encoding: chunked") + b"x\r\n", 400),
        (head(None, "Transfer-Encoding: chunked") + b"1;" + b"a" * 20_000, 400),
        (head(100) + b"{", 400),
        (head(0, "X: " + "a" * 5000, " folded"), 400),
        (head(0, "X: " + "a" * 20_000), 431),
        (head(0, *["X: a"] * 200), 431),
    ],
    ids=lambda value: repr(value)[30:70] if isinstance(value, bytes) else "",
)
def test_malformed_http_gets_an_error_and_a_close(server, connect, data, status):
    one = connect(server, data)
    one.shutdown(socket.SHUT_WR)
    actual, headers, body = response_on(one)
    assert (actual, headers["Connection"], set(json.loads(body))) == (status, "close", {"error"})


def test_a_slow_reader_holds_up_no_one_and_loses_nothing_until_its_deadline(ntx, model, connect):
    # Its 10 MB of log probabilities are more than the kernel buffers, however many tokens share an event.
    fields = {"prompt": "a", "n": 16, "max_tokens": 1200, "ignore_eos": True, "logprobs": 20, "stream": True}
    with Server(ntx, model, "-t", 1, "-c", 20000) as server:
        slow = connect(server, post(**fields), receive_buffer=4096)
        assert slow.recv(1, socket.MSG_PEEK)
        assert server.ask(TEXT, SHORT)[0] == 200
        server.wait_for(0, 1)
        events = [json.loads(line[6:]) for line in response_on(slow)[2].split(b"\n\n") if line.startswith(b"data: {")]
        assert sum(len((event["choices"][0]["logprobs"] or {"tokens": []})["tokens"]) for event in events) == 16 * 1200
        server.wait_for(0, 0)
    with Server(ntx, model, "-t", 1, "-c", 20000, "--timeout", 1) as server:
        stalled = connect(server, post(**fields), receive_buffer=4096)
        assert stalled.recv(1, socket.MSG_PEEK)
        server.wait_for(0, 0)
        assert b"[DONE]" not in until_closed(stalled)


def test_a_client_that_closes_its_side_cancels_a_completion_and_gets_other_answers(ntx, smollm, connect):
    with Server(ntx, smollm("Q8_0"), "-t", 1, "-c", 8192) as server:
        completion = connect(server, post(prompt="Once", ignore_eos=True))
        server.wait_for(1, 0)
        health = connect(server, HEALTH)
        for one in [completion, health]:
            one.shutdown(socket.SHUT_WR)
        assert [response_on(one)[0] for one in [completion, health]] == [400, 200]
        server.wait_for(0, 0)


def test_a_slow_template_holds_up_neither_health_nor_a_stream(ntx, model, tmp_path, connect):
    template = tmp_path / "slow.jinja"
    template.write_text("{% for a in messages %}{% for b in messages %}{% endfor %}{{ a.content }}{% endfor %}")
    with Server(ntx, model, "-t", 1, "--chat-template", template) as server:
        chats = {"messages": [{"role": "user", "content": "a"}] * 1000, "max_tokens": 1}
        slow = [server.send("/v1/chat/completions", chats) for _ in range(60)]
        assert response_on(connect(server, post(prompt="a", max_tokens=2, stream=True)))[0] == 200
        assert server.health()["waiting"] > 0
        assert not all(readable([one.sock for one in slow]))
        for one in slow:
            one.close()
        server.wait_for(0, 0)


def test_an_idle_server_never_wakes(server, connect):
    def switches():
        lines = [line for thread in threads_of(server) for line in (thread / "status").read_text().splitlines()]
        return sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)

    assert response_on(connect(server, head(len(SHORT)) + SHORT))[0] == 200
    counts = [switches()]
    # Its threads may take a moment to fall asleep.
    while len(counts) < 2 or counts[-1] != counts[-2]:
        assert len(counts) < 20, counts
        time.sleep(0.6)
        counts.append(switches())
