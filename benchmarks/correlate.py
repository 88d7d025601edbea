"""The full report, in all five formats, from a folder of records."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.meters import command
from vprobe.records import CheckpointInfo, DataInfo, Estimate, Fit, Record
from vprobe.report.output import SUFFIXES
from vprobe.runtime.table import Table


def run(**_: object) -> Iterator[Table]:
    rows, random = [], np.random.default_rng(0)
    grid = [dict(zip("abcdef", values, strict=True)) for values in itertools.product(range(3), repeat=6)]
    for count in (562, 5620):
        with tempfile.TemporaryDirectory() as name:
            for index in range(count):
                hparams = grid[index % 562]
                gap = 0.1 + 0.01 * sum(hparams.values()) + random.normal(0, 0.01)
                record = Record(checkpoint=CheckpointInfo(f"{index}.pt"), data=DataInfo(test_size=10_000))
                record.hparams, record.train, record.test = (
                    hparams | {"seed": index // 562},
                    Fit(0.01, 1),
                    Fit(5 * gap, 1 - gap),
                )
                record.measures = {f"m{k}": Estimate(gap + random.normal(0, 0.01 * k)) for k in range(1, 8)}
                Path(name, f"{index}.json").write_text(record.to_json())
            found = command("correlate", name, *(f"--out={name}/report{suffix}" for suffix in SUFFIXES))
        rows.append([f"{count:,}", f"{found.seconds:.1f}", f"{found.megabytes:.0f}"])
    yield Table(
        "vprobe correlate: seven measures, six hyperparameters, start-up included",
        ["models", "seconds", "peak MB"],
        rows,
    )
