"""A loaded model."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
from tqdm.auto import tqdm

from . import _batch, _loading
from . import _library as c
from ._engine import Engine, Requests, Submission
from ._errors import ContextError, UsageError, check_names
from ._requests import (
    ChatSettings,
    Messages,
    Model,
    Request,
    Schema,
    Settings,
    fields_of,
    route_of,
    to_json,
    with_schemas,
)
from ._results import Piece, Result, to_piece, to_result

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Self, Unpack

    Tokens = Sequence[int] | NDArray[np.integer[Any]]

M = TypeVar("M", bound=Model)


def _token_array(tokens: Tokens) -> NDArray[np.int32]:
    given = np.asarray(tokens)
    if given.ndim != 1 or (given.size and (given.dtype.kind not in "iu" or (given.astype(np.int32) != given).any())):
        raise UsageError("tokens must be a flat list of token ids")
    return given.astype(np.int32)


def _outputs(requests: Requests, fields: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    [outcome] = requests.submit([Submission(route_of(fields), to_json(with_schemas(fields)))])
    if isinstance(outcome, Exception):
        raise outcome
    while requests:
        for _, answer in requests.wait():
            if isinstance(answer, Exception):
                raise answer
            yield answer


class LLM:
    """A GGUF model, loaded within budgets for VRAM and RAM. Threads may share it, and their requests share passes."""

    plan: _loading.Plan

    def __init__(
        self,
        model: _loading.Path | None = None,
        *,
        hf: str | None = None,
        progress: bool = True,
        **options: Unpack[_loading.LoadOptions],
    ) -> None:
        """Loads a file, or `hf="OWNER/REPO[:QUANT]"` from Hugging Face, which is downloaded once."""
        self._options = _loading.to_struct(options)  # It owns the callbacks.
        self._engine = Engine(_loading.load(_loading.locate(model, hf), self._options, progress))
        plan = c.sized(c.Plan)
        self._engine.in_turn(lambda handle: c.check(c.lib.ntx_get_plan(handle, plan)))
        self.plan = _loading.to_plan(plan)

    def close(self) -> None:
        """Frees the model's memory now, rather than when the object is collected."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @overload
    def generate(
        self, prompt: str | Tokens, *, response_format: type[M], **settings: Unpack[Settings]
    ) -> Result[M]: ...
    @overload
    def generate(
        self, prompt: str | Tokens, *, response_format: Mapping[str, Any] | None = None, **settings: Unpack[Settings]
    ) -> Result[Any]: ...
    def generate(self, prompt: str | Tokens, **settings: Any) -> Result[Any]:
        """Continues a text, without a chat template."""
        return self._answer({"prompt": prompt} | settings)

    @overload
    def chat(self, messages: Messages, *, response_format: type[M], **settings: Unpack[ChatSettings]) -> Result[M]: ...
    @overload
    def chat(
        self, messages: Messages, *, response_format: Mapping[str, Any] | None = None, **settings: Unpack[ChatSettings]
    ) -> Result[Any]: ...
    def chat(self, messages: Messages, **settings: Any) -> Result[Any]:
        """Answers a conversation of OpenAI's messages."""
        return self._answer({"messages": messages} | settings)

    def stream(
        self, messages: Messages | str, *, response_format: Schema | None = None, **settings: Unpack[ChatSettings]
    ) -> Generator[Piece, None, None]:
        """As `chat`, or for a string as `generate`, piece by piece. Closing the generator cancels the request."""
        fields = fields_of(messages) | {**settings, "response_format": response_format, "stream": True}
        return self._pieces(fields)

    @overload
    def batch(
        self,
        requests: Iterable[Request],
        *,
        response_format: type[M],
        ordered: bool = True,
        progress: bool = True,
        **settings: Unpack[ChatSettings],
    ) -> Generator[Result[M], None, None]: ...
    @overload
    def batch(
        self,
        requests: Iterable[Request],
        *,
        response_format: Mapping[str, Any] | None = None,
        ordered: bool = True,
        progress: bool = True,
        **settings: Unpack[ChatSettings],
    ) -> Generator[Result[Any], None, None]: ...
    def batch(
        self, requests: Iterable[Request], *, ordered: bool = True, progress: bool = True, **settings: Any
    ) -> Generator[Result[Any], None, None]:
        """Answers many requests, several in each pass, and takes them from the iterable as there is room.

        `settings` are the defaults of every request. A bad request gets a result with an `error`. Results come in the
        order of the requests, or with `ordered=False` as they end.
        """
        if isinstance(requests, str | Mapping):
            raise UsageError("batch takes an iterable of requests, not one request")
        check_names(settings.keys() - {"response_format"}, ChatSettings)  # It would fail every request.
        total = operator.length_hint(requests) or None
        with Requests(self._engine) as open_requests:
            results = _batch.run(open_requests, requests, settings, window=2 * self._options.parallel)
            with tqdm(results, total=total, unit=" requests", smoothing=0, disable=not progress) as counted:
                yield from (result for _, result in (_batch.in_order(counted) if ordered else counted))

    def tokenize(self, text: str, *, bos: bool = True, special: bool = True) -> list[int]:
        """`bos` adds the model's BOS token, if it uses one. `special=False` reads control tokens as plain text."""
        data, count = text.encode(), ctypes.c_size_t()
        flags = (0 if bos else c.TOKENIZE_NO_BOS) | (0 if special else c.TOKENIZE_NO_SPECIAL)

        def work(handle: ctypes.c_void_p) -> list[int]:
            while True:
                tokens = (ctypes.c_int32 * max(count.value, len(data) // 2))()
                status = c.lib.ntx_tokenize(handle, data, len(data), flags, tokens, len(tokens), count)
                if status != c.ERROR_BUFFER:
                    c.check(status)
                    return tokens[: count.value]

        return self._engine.in_turn(work)

    def detokenize(self, tokens: Tokens) -> str:
        array, length = _token_array(tokens), ctypes.c_size_t()

        def work(handle: ctypes.c_void_p) -> str:
            while True:
                text = ctypes.create_string_buffer(max(length.value, 8 * array.size))
                status = c.lib.ntx_detokenize(handle, array.ctypes.data, array.size, text, len(text), length)
                if status != c.ERROR_BUFFER:
                    c.check(status)
                    return text.raw[: length.value].decode(errors="replace")

        return self._engine.in_turn(work)

    def logits(self, prompt: str | Tokens, *, last: int | None = None) -> NDArray[np.float32]:
        """One row of logits for each token of the prompt, or for its `last` tokens. A row scores the next token."""
        tokens = _token_array(self.tokenize(prompt) if isinstance(prompt, str) else prompt)
        rows = tokens.size if last is None else last
        if not 0 < rows <= tokens.size:
            raise UsageError(f"the prompt has {tokens.size} tokens, so it cannot have {rows} rows of logits")
        if tokens.size > self.plan.context:
            raise ContextError(f"the prompt has {tokens.size} tokens, and the context {self.plan.context}")
        logits = np.empty((rows, self.plan.vocabulary), np.float32)
        skipped = tokens.size - rows

        def work(handle: ctypes.c_void_p) -> None:
            for start in range(0, tokens.size, self.plan.batch):  # A call for each pass lets Ctrl-C through.
                part = tokens[start : start + self.plan.batch]
                out = logits[max(start - skipped, 0) : max(start + part.size - skipped, 0)]
                c.check(
                    c.lib.ntx_logits(handle, part.ctypes.data, part.size, start, len(out), out.ctypes.data, out.size)
                )

        self._engine.in_turn(work)
        return logits

    def _pieces(self, fields: Mapping[str, Any]) -> Generator[Piece, None, None]:
        with Requests(self._engine) as requests:
            yield from (to_piece(chunk) for chunk in _outputs(requests, fields) if chunk["choices"])

    def _answer(self, fields: Mapping[str, Any]) -> Result[Any]:
        if fields.get("stream"):
            raise UsageError("to stream an answer, call stream()")
        with Requests(self._engine) as requests:
            [response] = _outputs(requests, fields)
        return to_result(response, response_format=fields.get("response_format"))
