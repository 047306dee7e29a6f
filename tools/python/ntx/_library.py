"""ntx.h in ctypes, which releases the GIL for every call."""

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_double, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, TypeVar

from ._errors import error_of

ERROR_BUFFER = 9
DEVICES = ("auto", "cpu", "cuda")
CACHE_TYPES = ("f16", "q8_0")
LOAD_LOOKUP, LOAD_SELF_SPEC, LOAD_NO_MTP = 1, 2, 4
TOKENIZE_NO_BOS, TOKENIZE_NO_SPECIAL = 1, 2

NoteCallback = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_size_t)
ProgressCallback = ctypes.CFUNCTYPE(c_int, c_void_p, c_uint64, c_uint64)


class LoadOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("vram", c_uint64),
        ("ram", c_uint64),
        ("context", c_uint32),
        ("batch", c_uint32),
        ("device", c_int32),
        ("threads", c_uint32),
        ("draft_model", c_char_p),
        ("on_note", NoteCallback),
        ("on_progress", ProgressCallback),
        ("user_data", c_void_p),
        ("parallel", c_uint32),
        ("sequences", c_uint32),
        ("main_gpu", c_uint32),
        ("cache_type", c_int32),
        ("flags", c_uint64),
        ("chat_template", c_char_p),
    )


class Plan(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_char * 128),
        ("context", c_uint32),
        ("batch", c_uint32),
        ("vocabulary", c_uint32),
        ("layers", c_uint32),
        ("weights_in_vram", c_uint64),
        ("weights_in_ram", c_uint64),
        ("weights_on_disk", c_uint64),
        ("vram", c_uint64),
        ("ram", c_uint64),
        ("tokens_per_second", c_double),
    )


class Output(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("json", c_void_p), ("length", c_size_t), ("status", c_int32), ("last", c_int32))


_Struct = TypeVar("_Struct", bound=ctypes.Structure)


def sized(kind: type[_Struct], **fields: Any) -> _Struct:
    """For the structs whose defaults are all 0."""
    return kind(size=ctypes.sizeof(kind), **fields)


# Pass an array as `array.ctypes.data`. Converting `array.ctypes` runs Python code, in which ctypes would turn a
# KeyboardInterrupt into an ArgumentError.
_SIZE = POINTER(c_size_t)
_FUNCTIONS: dict[str, list[Any]] = {
    "ntx_parse_size": [c_char_p, POINTER(c_uint64)],
    "ntx_load": [c_char_p, POINTER(LoadOptions), POINTER(c_void_p)],
    "ntx_free": [c_void_p],
    "ntx_get_plan": [c_void_p, POINTER(Plan)],
    "ntx_preview": [c_char_p, POINTER(LoadOptions), POINTER(Plan)],
    "ntx_tokenize": [c_void_p, c_char_p, c_size_t, c_uint32, c_void_p, c_size_t, _SIZE],
    "ntx_detokenize": [c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, _SIZE],
    "ntx_logits": [c_void_p, c_void_p, c_size_t, c_uint32, c_size_t, c_void_p, c_size_t],
    "ntx_submit": [c_void_p, c_uint64, c_char_p, c_char_p, c_size_t, c_char_p],
    "ntx_step": [c_void_p],
    "ntx_ready": [c_void_p, POINTER(POINTER(c_uint64)), _SIZE],
    "ntx_read": [c_void_p, c_uint64, POINTER(Output)],
    "ntx_drop": [c_void_p, c_uint64],
}

lib = ctypes.CDLL(str(Path(__file__).with_name("libntx-c.so.1")))
lib.ntx_last_error.restype = lib.ntx_version.restype = c_char_p
for _name, _arguments in _FUNCTIONS.items():
    getattr(lib, _name).argtypes = _arguments


def check(status: int) -> None:
    if status != 0:
        raise error_of(status, lib.ntx_last_error().decode(errors="replace"))


def version() -> str:
    return str(lib.ntx_version().decode())
