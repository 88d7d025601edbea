"""From the 28 public CIFAR-10 checkpoints to a choice, with nothing stored, and then once more."""

import json
import os
import tempfile
from collections.abc import Iterator
from unittest.mock import patch

from benchmarks.meters import command
from vprobe.text_table import Table


def run(shared: str, **_: object) -> Iterator[Table]:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, VPROBE_CACHE_DIR=f"{folder}/cache"):
        models = f"{folder}/models"
        command("zoo", "fetch", "public-cifar10", "--from", shared, "--out", models)
        runs = {name: command("rank", models, "--json") for name in ("the first time", "again")}
    entries = list(map(json.loads, runs["again"].result.splitlines()))
    seen = [entry["stand_ins_seen"] for entry in entries]
    winner, share = entries[0]["checkpoint"].removeprefix(f"{models}/"), sum(seen) / len(seen) / max(seen)
    note = f"{winner} wins. The models answer {share:.0%} of the stand-ins, on average."
    rows = [[name, f"{found.seconds:.0f}", f"{found.megabytes:.0f}"] for name, found in runs.items()]
    yield Table("vprobe rank", ["", "seconds", "peak MB"], rows, [note])
