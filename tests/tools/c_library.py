"""ntx.h, as it was first published, in ctypes. Later libraries must keep working with it."""

import ctypes
from ctypes import (
    POINTER,
    byref,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
    sizeof,
)
from enum import IntEnum
from types import SimpleNamespace

Status = IntEnum("Status", "OK OTHER USAGE FORMAT IO DEVICE BUDGET MEMORY CONTEXT BUFFER BUSY CANCELLED", start=0)
FINISHES = ["none", "end_token", "stop_string", "max_tokens", "context_full", "cancelled"]
DEVICES = ["auto", "cpu", "cuda"]
NO_BOS, NO_SPECIAL = 1, 2
IGNORE_END, REUSE_PREFIX = 1, 2

NoteCallback = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_size_t)
ProgressCallback = ctypes.CFUNCTYPE(c_int, c_void_p, c_uint64, c_uint64)
TextCallback = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)


def struct(name, **fields):
    return type(name, (ctypes.Structure,), {"_fields_": list(fields.items())})


Text = struct("ntx_text", data=c_char_p, length=c_size_t)
LoadOptions = struct(
    "ntx_load_options",
    size=c_size_t,
    vram=c_uint64,
    ram=c_uint64,
    context=c_uint32,
    batch=c_uint32,
    device=c_int32,
    threads=c_uint32,
    draft_model=c_char_p,
    on_note=NoteCallback,
    on_progress=ProgressCallback,
    user_data=c_void_p,
)
GenerateOptions = struct(
    "ntx_generate_options",
    size=c_size_t,
    max_tokens=c_int32,
    temperature=c_float,
    seed=c_uint64,
    top_k=c_int32,
    top_p=c_float,
    min_p=c_float,
    repeat_penalty=c_float,
    repeat_last_n=c_int32,
    presence_penalty=c_float,
    frequency_penalty=c_float,
    flags=c_uint32,
    stop=POINTER(Text),
    stop_count=c_size_t,
)
Result = struct(
    "ntx_result",
    size=c_size_t,
    finish=c_int32,
    prompt_tokens=c_uint32,
    text=c_void_p,
    text_length=c_size_t,
    tokens=POINTER(c_int32),
    token_count=c_size_t,
    reused_tokens=c_uint32,
    passes=c_uint32,
    prompt_seconds=c_double,
    decode_seconds=c_double,
)

GENERATE = [c_void_p, c_void_p, c_size_t, c_void_p, c_void_p, c_void_p, c_void_p]
FUNCTIONS = {
    "ntx_last_error": [],
    "ntx_version": [],
    "ntx_load_options_init": [c_void_p, c_size_t],
    "ntx_generate_options_init": [c_void_p, c_size_t],
    "ntx_result_init": [c_void_p, c_size_t],
    "ntx_load": [c_char_p, c_void_p, c_void_p],
    "ntx_free": [c_void_p],
    "ntx_context_size": [c_void_p],
    "ntx_tokenize": [c_void_p, c_char_p, c_size_t, c_uint32, c_void_p, c_size_t, c_void_p],
    "ntx_detokenize": [c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p],
    "ntx_generate": GENERATE,
    "ntx_generate_tokens": GENERATE,
    "ntx_cancel": [c_void_p],
}


class Failure(Exception):
    """Reads as "USAGE: the message"."""


def token_array(tokens):
    return (c_int32 * len(tokens))(*tokens)


def stop_fields(*stops):
    return {"stop": (Text * len(stops))(*((stop, len(stop)) for stop in stops)), "stop_count": len(stops)}


class Library(ctypes.CDLL):
    def __init__(self, path):
        super().__init__(path)
        for name, arguments in FUNCTIONS.items():
            getattr(self, name).argtypes = arguments
        self.ntx_last_error.restype = self.ntx_version.restype = c_char_p

    def check(self, status):
        if status != Status.OK:
            raise Failure(f"{Status(status).name}: {self.ntx_last_error().decode()}")

    def make(self, kind, **fields):
        made = kind()
        self.check(getattr(self, f"{kind.__name__}_init")(byref(made), sizeof(made)))
        for name, value in fields.items():
            setattr(made, name, value)
        return made

    def load(self, path, options):
        engine = c_void_p(1)
        status = self.ntx_load(bytes(path), byref(options), byref(engine))
        assert (engine.value is None) == (status != Status.OK)
        self.check(status)
        return engine

    def tokenize(self, engine, text, flags=0):
        tokens, count = token_array([0] * (3 * len(text) + 8)), c_size_t()
        self.check(self.ntx_tokenize(engine, text, len(text), flags, tokens, len(tokens), byref(count)))
        return tokens[: count.value]

    def detokenize(self, engine, tokens):
        text, length = ctypes.create_string_buffer(4096), c_size_t()
        self.check(self.ntx_detokenize(engine, token_array(tokens), len(tokens), text, len(text), byref(length)))
        return text.raw[: length.value]

    def generate(self, engine, prompt, on_text=lambda: 0, options=None, **fields):
        """`prompt` is bytes or a list of tokens."""
        pieces, result = [], self.make(Result)

        def hear(user_data, text, length):
            pieces.append((user_data, ctypes.string_at(text, length + 1)))
            return on_text()

        options = options or self.make(GenerateOptions, **fields)
        is_text = isinstance(prompt, bytes)
        function, data = (self.ntx_generate, prompt) if is_text else (self.ntx_generate_tokens, token_array(prompt))
        self.check(function(engine, data, len(prompt), byref(options), TextCallback(hear), 42, byref(result)))
        assert all(user_data == 42 and piece.endswith(b"\0") for user_data, piece in pieces)
        text = "".join(piece[:-1].decode() for _, piece in pieces)
        assert ctypes.string_at(result.text, result.text_length + 1) == text.encode() + b"\0"
        tokens = result.tokens[: result.token_count]
        return SimpleNamespace(text=text, tokens=tokens, finish=FINISHES[result.finish], calls=len(pieces), raw=result)
