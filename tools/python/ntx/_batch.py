"""Keeps an engine's passes full from an iterable of requests."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ._engine import Answer, Requests, Submission
from ._errors import DeviceError, IoError, UsageError
from ._requests import Request, fields_of, route_of, to_json, with_schemas
from ._results import Result, to_result

Finished = tuple[int, Result[Any]]
Labels = dict[str, Any]
"""The fields of a Result that come from its request."""


def _prepare(position: int, request: Request, defaults: Mapping[str, Any]) -> tuple[Labels, Submission | UsageError]:
    fields = fields_of(request)
    labels = {"id": fields.pop("id", position), "metadata": fields.pop("metadata", None)}
    fields = {**defaults, **fields, "stream": False}
    labels["response_format"] = fields.get("response_format")
    try:
        return labels, Submission(route_of(fields), to_json(with_schemas(fields)), to_json(labels["id"]))
    except UsageError as error:
        return labels, error


def run(
    open_requests: Requests, requests: Iterable[Request], defaults: Mapping[str, Any], window: int
) -> Iterator[Finished]:
    """Gives each result with its request's position, as they end. At most `window` requests are open."""
    source = enumerate(requests)
    waiting: dict[int, tuple[int, Labels]] = {}
    while (taken := list(itertools.islice(source, window - len(waiting)))) or waiting:
        prepared = [(position, *_prepare(position, request, defaults)) for position, request in taken]
        sound = [one for _, _, one in prepared if isinstance(one, Submission)]
        numbers = iter(open_requests.submit(sound) if sound else [])
        for position, labels, one in prepared:
            outcome = next(numbers) if isinstance(one, Submission) else one
            if isinstance(outcome, int):
                waiting[outcome] = position, labels
            else:
                yield position, _result(outcome, labels)
        for number, answer in open_requests.wait() if waiting else []:
            position, labels = waiting.pop(number)
            yield position, _result(answer, labels)


def _result(answer: Answer, labels: Labels) -> Result[Any]:
    if not isinstance(answer, Exception):
        return to_result(answer, **labels)
    if isinstance(answer, DeviceError | IoError | MemoryError):
        raise answer  # It is not the request's fault, and the next ones would fail too.
    return Result(error=str(answer), **labels)


def in_order(results: Iterable[Finished]) -> Iterator[Finished]:
    early: dict[int, Result[Any]] = {}
    due = 0
    for position, result in results:
        early[position] = result
        while due in early:
            yield due, early.pop(due)
            due += 1
