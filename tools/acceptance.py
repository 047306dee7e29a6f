#!/usr/bin/env python3
"""Runs eight chat prompts with a drafter and without, and prints the tokens a pass and the speed-up.

The prompts are in ChatML, which SmolLM2 and Qwen use. Flags that this script does not know go to every ntx-run.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROMPTS = [
    ("prose", "Explain why the sky is blue and sunsets are red."),
    ("prose", "Write a short story about a lighthouse keeper who finds a message in a bottle."),
    ("prose", "What are the advantages and disadvantages of working from home?"),
    ("prose", "Give me some advice on learning a foreign language as an adult."),
    ("prose", "Summarize the causes of the French Revolution."),
    ("code", "Write a Python function that counts how often each word occurs in a text file."),
    ("code", "Write a C++ class for a stack of integers, with push, pop and size."),
    ("arithmetic", "A farmer has 17 rows of 24 trees and cuts down 58. How many are left? Work it out step by step."),
]
# No setting of ntx was chosen with these.
HELD_OUT = [
    ("prose", "Describe how a river shapes the land on its way to the sea."),
    ("prose", "Write a letter that thanks a neighbour for looking after your garden."),
    ("prose", "Why do some people prefer paper books to electronic ones?"),
    ("prose", "Tell me about the daily life of a sailor in the eighteenth century."),
    ("prose", "How should I prepare for my first job interview?"),
]


@dataclass
class Run:
    kind: str
    token_ids: list[int]
    passes: int
    tokens: float
    seconds: float


def chat(question: str) -> str:
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


def run(command: list[str]) -> Any:
    done = subprocess.run([*command, "-n", "128", "--json"], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def batch_rate(program: Path, flags: list[str], questions: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        requests = Path(folder, "requests.jsonl")
        lines = (json.dumps({"id": index, "prompt": chat(question)}) for index, question in enumerate(questions))
        requests.write_text("\n".join(lines) + "\n")
        return float(run([str(program), "-f", str(requests), "-o", f"{folder}/results.jsonl", *flags])["tok_s"])


def generate(program: Path, flags: list[str], kind: str, question: str, seed: int) -> Run:
    result = run([str(program), "-p", chat(question), "-s", str(seed), *flags])
    tokens = result["tokens_per_pass"] * result["decode_passes"]
    seconds = tokens / result["decode_tok_s"] if tokens else 0
    return Run(kind, result["token_ids"], result["decode_passes"], tokens, seconds)


def rate(runs: list[Run]) -> float:
    return sum(one.tokens for one in runs) / sum(one.seconds for one in runs)


def tokens_a_pass(runs: list[Run]) -> float:
    return sum(one.tokens for one in runs) / sum(one.passes for one in runs)


def main() -> None:
    # Not -h, for which -hf would be taken.
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False, add_help=False)
    parser.add_argument("--help", action="help")
    parser.add_argument("--drafter", action="append", required=True, help="a drafter's flags; may be repeated")
    parser.add_argument("--plain", default="", help="flags for the plain run alone")
    parser.add_argument("--program", type=Path, default=Path(__file__).parent.parent / "build/tools/ntx-run")
    parser.add_argument("--held-out", action="store_true", help="take five other prompts, all of prose")
    parser.add_argument("--parallel", help="run so many prompts at once, with the ntx-batch beside the program")
    arguments, shared = parser.parse_known_args()
    prompts = HELD_OUT if arguments.held_out else PROMPTS
    variants = [arguments.plain, *arguments.drafter]
    if arguments.parallel:
        program, questions = arguments.program.resolve().with_name("ntx-batch"), [text for _, text in prompts]
        shared += ["--parallel", arguments.parallel]
        rates = [batch_rate(program, shared + shlex.split(flags), questions) for flags in variants]
        for flags, own in zip(variants, rates, strict=True):
            print(f"{flags or 'plain'}: {own:.2f} tok/s, {own / rates[0]:.3f} times plain")
        return

    # The variants take turns, so that a machine's drift reaches them alike.
    runs: list[list[Run]] = [[] for _ in variants]
    for seed, (kind, question) in enumerate(prompts):
        for flags, results in zip(variants, runs, strict=True):
            results.append(generate(arguments.program.resolve(), shared + shlex.split(flags), kind, question, seed))

    plain = runs[0]
    print(f"plain: {rate(plain):.2f} tok/s")
    for flags, results in zip(variants[1:], runs[1:], strict=True):
        kinds = ", ".join(
            f"{kind} {tokens_a_pass([one for one in results if one.kind == kind]):.2f}" for kind in dict(prompts)
        )
        same = sum(ours.token_ids == theirs.token_ids for ours, theirs in zip(results, plain, strict=True))
        print(
            f"{flags}: {tokens_a_pass(results):.2f} tokens a pass ({kinds}); {rate(results):.2f} tok/s, "
            f"{rate(results) / rate(plain):.3f} times plain; {same} of {len(plain)} texts the same"
        )


if __name__ == "__main__":
    main()
