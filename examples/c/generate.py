#!/usr/bin/env python3
"""Continues a prompt through the C interface, with ctypes. Ctrl-C ends the text early."""

import ctypes
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_float, c_int, c_int32, c_size_t, c_void_p


class GenerateOptions(ctypes.Structure):
    """The start of ntx_generate_options. The fields that are left out take their defaults."""

    _fields_ = (("size", c_size_t), ("max_tokens", c_int32), ("temperature", c_float))


TextCallback = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)

ntx = ctypes.CDLL("libntx-c.so.1")
ntx.ntx_last_error.restype = c_char_p
ntx.ntx_generate.argtypes = (c_void_p, c_char_p, c_size_t, c_void_p, TextCallback, c_void_p, c_void_p)


def check(status: int) -> None:
    """Call it on the thread that got the status, since each has its own last error."""
    if status != 0:
        sys.exit(ntx.ntx_last_error().decode(errors="replace"))


def print_text(_user_data: int | None, text: int, length: int) -> int:
    sys.stdout.buffer.write(ctypes.string_at(text, length))
    sys.stdout.buffer.flush()
    return 0


def generate(engine: c_void_p, prompt: bytes) -> None:
    options = GenerateOptions(ctypes.sizeof(GenerateOptions), max_tokens=64, temperature=0)
    check(ntx.ntx_generate(engine, prompt, len(prompt), byref(options), TextCallback(print_text), None, None))
    print()


def main() -> int:
    if len(sys.argv) != 3:
        print(f"usage: {sys.argv[0]} MODEL.gguf PROMPT", file=sys.stderr)
        return 2
    # Python's handlers wait for a C call to return. So Ctrl-C ends a load in the system's way, and the generation gets a
    # thread of its own, which leaves this one free to cancel it.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    engine = c_void_p()
    check(ntx.ntx_load(os.fsencode(sys.argv[1]), None, byref(engine)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(generate, engine, os.fsencode(sys.argv[2])).result()
            status = 0
        except KeyboardInterrupt:
            ntx.ntx_cancel(engine)
            print("cancelled", file=sys.stderr)
            status = 1
    check(ntx.ntx_free(engine))
    return status


if __name__ == "__main__":
    sys.exit(main())
