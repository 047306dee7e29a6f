"""A stand-in for the GPU of tools/harness.py."""

import contextlib
import os
from unittest import mock


class Gpu:
    def __init__(self, free=80 << 30):
        self.free = free
        self.limits = []

    def name(self):
        return "A GPU"

    def free_bytes(self):
        return self.free

    @contextlib.contextmanager
    def limited_to(self, gib):
        """The programs that run meanwhile can see the limit in HELD_TO."""
        self.limits.append(gib)
        with mock.patch.dict(os.environ, HELD_TO=str(gib)):
            yield
