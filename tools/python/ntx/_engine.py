"""One engine, shared by threads and by generators that take turns.

A block that must clean up after Ctrl-C leaves its loops to a function: in Python 3.13, an interrupt at the end of a
loop's body can skip the `with` or `finally` around it.
"""

from __future__ import annotations

import collections
import ctypes
import itertools
import json
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from . import _library as c
from ._errors import UsageError, error_of

if TYPE_CHECKING:
    from typing_extensions import Self

Answer = dict[str, Any] | Exception
_T = TypeVar("_T")


class Submission(NamedTuple):
    route: str
    body: bytes
    json_id: bytes | None = None


class Engine:
    def __init__(self, handle: ctypes.c_void_p) -> None:
        self._handle = handle
        self._free = weakref.finalize(self, c.lib.ntx_free, handle)
        self._lock = threading.RLock()
        self._next_in_line = threading.Lock()
        self.numbers = itertools.count()
        # The collector can close a generator in the middle of another call, so it only leaves word here.
        self.abandoned: collections.deque[int] = collections.deque()

    def in_turn(self, work: Callable[[ctypes.c_void_p], _T]) -> _T:
        """Calls `work` with the handle. A context manager would keep the lock if Ctrl-C struck as it was left."""
        try:
            # With one lock alone, a thread that steps in a loop would take it again before any other could.
            with self._next_in_line:
                self._lock.acquire()
            if not self._free.alive:
                raise UsageError("the model has been closed")
            self._drop_abandoned()
            return work(self._handle)
        finally:
            try:
                self._lock.release()
            except RuntimeError:
                pass  # Ctrl-C struck before this thread had the lock.

    def is_wanted(self) -> bool:
        """Whether the current turn should end."""
        return self._next_in_line.locked() or bool(self.abandoned)

    def close(self) -> None:
        with self._next_in_line, self._lock:
            self._free()

    def _drop_abandoned(self) -> None:
        while self.abandoned:
            c.check(c.lib.ntx_drop(self._handle, self.abandoned[0]))
            self.abandoned.popleft()


class Requests:
    """The requests that one caller has open. Leaving the `with` block cancels them."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._open: set[int] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._engine.abandoned.extend(self._open)

    def __len__(self) -> int:
        return len(self._open)

    def submit(self, submissions: Sequence[Submission]) -> list[int | UsageError]:
        """Gives each request's number, or why it is refused. They take one turn, so no pass runs between them."""
        return self._engine.in_turn(lambda handle: [self._submit(handle, *submission) for submission in submissions])

    def wait(self) -> list[tuple[int, Answer]]:
        """Runs passes, for the other callers' requests too, until one of these has output."""
        while True:
            if answers := self._engine.in_turn(self._run_passes):
                return answers

    def _run_passes(self, handle: ctypes.c_void_p) -> list[tuple[int, Answer]]:
        """Gives nothing if another caller wants the engine first."""
        ready, count = ctypes.POINTER(ctypes.c_uint64)(), ctypes.c_size_t()
        while True:
            c.check(c.lib.ntx_ready(handle, ready, count))
            if count.value and (own := [number for number in ready[: count.value] if number in self._open]):
                return [(number, self._read(handle, number)) for number in own]
            c.check(c.lib.ntx_step(handle))
            if self._engine.is_wanted():
                return []

    def _submit(self, handle: ctypes.c_void_p, route: str, body: bytes, json_id: bytes | None) -> int | UsageError:
        number = next(self._engine.numbers)
        self._open.add(number)  # Before the call, at whose end Ctrl-C strikes.
        try:
            c.check(c.lib.ntx_submit(handle, number, route.encode(), body, len(body), json_id))
        except UsageError as error:
            self._open.remove(number)
            return error
        return number

    def _read(self, handle: ctypes.c_void_p, number: int) -> Answer:
        output = c.sized(c.Output)
        c.check(c.lib.ntx_read(handle, number, output))
        if output.last:
            self._open.remove(number)
        value: dict[str, Any] = json.loads(ctypes.string_at(output.json, output.length))
        return error_of(output.status, value["error"]["message"]) if output.status else value
