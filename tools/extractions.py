#!/usr/bin/env python3
"""Extracts JSON from 100 sentences, with a schema and without, and prints how many answers are valid and what the schema costs.

For the cost, each request is run again without the schema for exactly as many tokens as it took with it, and the time of
the prefill alone is taken off both. Flags that this script does not know go to ntx-batch.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

REQUESTS = 100
SCHEMA = {
    "type": "object",
    "properties": {
        "product": {"type": "string"},
        "quantity": {"type": "integer"},
        "city": {"type": "string"},
        "urgent": {"type": "boolean"},
    },
    "required": ["product", "quantity", "city", "urgent"],
    "additionalProperties": False,
}
PRODUCTS = ["desk lamps", "oak chairs", "rain jackets", "USB cables", "coffee grinders", "bicycle pumps"]
CITIES = ["Lisbon", "Osaka", "Nairobi", "Kraków", "São Paulo", "Toronto"]
ENDINGS = ["We need them by tomorrow!", "There is no hurry.", "Please treat this as urgent.", "Any time will do."]


def question(index: int) -> str:
    dice = random.Random(index)
    order = f"Send {dice.randint(2, 500)} {dice.choice(PRODUCTS)} to {dice.choice(CITIES)}. {dice.choice(ENDINGS)}"
    return f"Give this order as JSON with product, quantity, city and urgent.\n\n{order}"


def is_valid(text: str) -> bool:
    try:
        order = json.loads(text)
    except ValueError:
        return False
    types = {key: type(value) for key, value in order.items()} if isinstance(order, dict) else {}
    return types == {"product": str, "quantity": int, "city": str, "urgent": bool}


@dataclass
class Run:
    records: list[dict[str, Any]]  # In the order of the requests.
    report: dict[str, Any]

    def describe(self) -> str:
        texts = [record["text"] for record in self.records if record["finish_reason"] == "stop"]
        return f"{sum(map(is_valid, texts))} valid of {len(texts)} that finished; {json.dumps(self.report)}"


def run(command: list[str], fields: list[dict[str, Any]]) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        requests, results = Path(folder, "requests.jsonl"), Path(folder, "results.jsonl")
        lines = [
            {"id": n, "messages": [{"role": "user", "content": question(n)}]} | own for n, own in enumerate(fields)
        ]
        requests.write_text("".join(json.dumps(line) + "\n" for line in lines))
        files = ["-f", str(requests), "-o", str(results)]
        done = subprocess.run([*command, *files], capture_output=True, text=True, check=False)
        if done.returncode != 0 or json.loads(done.stdout)["errors"] > 0:
            sys.exit(done.stderr)
        records = [json.loads(line) for line in results.read_text().splitlines()]
    return Run(sorted(records, key=lambda record: record["id"]), json.loads(done.stdout))


def main() -> None:
    # Not -h, for which -hf would be taken.
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False, add_help=False)
    parser.add_argument("--help", action="help")
    parser.add_argument("--program", type=Path, default=Path(__file__).parent.parent / "build/tools/ntx-batch")
    parser.add_argument("--repeats", type=int, default=1, help="times are the median of this many runs")
    arguments, flags = parser.parse_known_args()
    command = [str(arguments.program), "-n", "96", "--json", *flags]

    with_schema = [{"json_schema": SCHEMA}] * REQUESTS
    first = run(command, with_schema)
    print("With the schema:", first.describe(), flush=True)
    print("Without:", run(command, [{}] * REQUESTS).describe(), flush=True)

    # An end token is not counted, but takes a row of a pass like any other.
    lengths = [record["completion_tokens"] + (record["finish_reason"] == "stop") for record in first.records]
    kinds = [with_schema, [{"max_tokens": n, "ignore_eos": True} for n in lengths], [{"max_tokens": 1}] * REQUESTS]
    rounds = [[run(command, fields).report["seconds"] for fields in kinds] for _ in range(max(arguments.repeats, 1))]
    constrained, plain, prefill = map(median, zip(*rounds, strict=True))
    decoded = sum(lengths) - REQUESTS  # The first of each comes from the prefill.
    fast, slow = decoded / (plain - prefill), decoded / (constrained - prefill)
    print(
        f"Decode of {decoded} tokens: {slow:.1f} tok/s with the schema, {fast:.1f} without; cost {1 - slow / fast:.1%}"
    )


if __name__ == "__main__":
    main()
