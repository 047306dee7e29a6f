"""What the compiler says to a policy that lacks something."""

import os
import re
from pathlib import Path

import pytest

from programs import execute

ROOT = Path(__file__).resolve().parents[2]
# One unit with a function for each mistake, since reading the headers takes most of the time.
SOURCE = """
#include <ntx/ntx.hpp>
using namespace ntx;

struct NoDecode {
  static constexpr std::uint32_t id = 1000;
  static constexpr std::string_view name = "NoDecode";
  static constexpr int block_values = 1;
  struct Block { float value; };
};
struct NoPlan {};
struct NoWait {
  std::uint64_t open(const std::filesystem::path& path);
  std::size_t alignment();
  bool writes_device_memory();
  int submit(const io::Read& read);
};

void format() { Engine<NoDecode> engine{"model.gguf"}; }
void member_of_a_set() { Engine<quant::Formats<quant::All, NoDecode>> engine{"model.gguf"}; }
void tier_policy() { Engine<quant::Q8_0, NoPlan> engine{"model.gguf"}; }
void backend() { Engine<quant::Q8_0, tier::Adaptive, NoWait> engine{"model.gguf"}; }
"""


@pytest.fixture(scope="module")
def messages(ntx):
    includes = [f"-I{folder / 'include'}" for folder in (ROOT, ntx.folder.parent)]
    command = ["g++", "-std=c++20", "-fsyntax-only", *includes, "-xc++", "-"]
    errors = execute(*command, stdin=SOURCE.encode(), status=1, env=os.environ | {"LC_ALL": "C"}).stderr.decode()
    parts = re.split(r"<stdin>: In function 'void (\w+)\(\)':\n", errors)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


@pytest.mark.parametrize(
    ("mistake", "policy", "missing"),
    [
        ("format", "NoDecode", "F::decode("),
        ("member_of_a_set", "NoDecode", "F::decode("),
        ("tier_policy", "NoPlan", "policy.plan("),
        ("backend", "NoWait", "backend.wait("),
    ],
)
def test_the_error_is_short_and_names_what_is_missing(messages, mistake, policy, missing):
    message = messages[mistake]
    [required] = re.findall(r"the required expression '(.*)' is invalid", message)
    assert required.startswith(missing)
    assert f" = {policy}]" in message
    assert len([line for line in message.splitlines() if not re.match(r"(In file included| +) from ", line)]) <= 25
