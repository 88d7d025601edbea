"""`correlate` and `rank` on thousands of made-up records."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.meters import command
from vprobe.records.estimate import Answers, Estimate
from vprobe.records.record import CheckpointInfo, DataInfo, Fit, Record
from vprobe.report.output import SUFFIXES
from vprobe.text_table import Table

COUNTS = 3000, 30_000
TEST_EXAMPLES, STAND_INS, COLUMNS = 10_000, 15_000, 60


def run(**_: object) -> Iterator[Table]:
    rows = []
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as name:
            records, joined, wide = _made_up(Path(name), count)
            tasks: dict[str, list[object]] = {
                "records joined to a CSV": ["correlate", records, joined],
                "the same, to all five formats": [
                    "correlate",
                    records,
                    joined,
                    *(f"--out={name}/r{s}" for s in SUFFIXES),
                ],
                f"a CSV with {COLUMNS} hyperparameters": ["correlate", wide],
                "rank --json": ["rank", records, "--json"],
            }
            for task, arguments in tasks.items():
                found = command(*arguments)
                cost = f"{found.seconds:.1f}", f"{found.megabytes:.0f}", f"{len(found.result) / 1e6:.1f}"
                rows.append([task, f"{count:,}", *cost])
    header = ["", "models", "seconds", "peak MB", "MB printed"]
    yield Table("Seven measures and six hyperparameters, start-up included", header, rows)


def _made_up(folder: Path, count: int) -> tuple[Path, Path, Path]:
    """Records of a grid of 3⁶ configurations with seeds, a further measure by file name, and a wide table."""
    random, rows = np.random.default_rng(0), []
    (records := folder / "records").mkdir()
    for index in range(count):
        hparams = {name: index // 3**place % 3 for place, name in enumerate("abcdef")}
        gap = 0.1 + 0.01 * sum(hparams.values()) + random.normal(0, 0.01)
        test, stand_ins = (random.random(size) > gap for size in (TEST_EXAMPLES, STAND_INS))
        record = Record(checkpoint=CheckpointInfo(f"runs/{index}/model-{index}.pt"), data=DataInfo(test_size=len(test)))
        record.hparams = hparams | {"seed": index // 3**6}
        record.train, record.test = Fit(random.uniform(0, 0.01), 1), Fit(5 * gap, float(test.mean()))
        record.test_answers = Answers.of(test, "test")
        values = {f"m{k}": gap + random.normal(0, 0.01 * k) for k in range(1, 6)}
        record.measures = {name: Estimate(value) for name, value in values.items()}
        answers = Answers.of(stand_ins, "stand-ins")
        record.measures["gap_score"] = Estimate(1 - stand_ins.mean(), 0.003, accuracy_drop=True, answers=answers)
        (records / f"{index}.json").write_text(record.to_json())
        rows.append({"checkpoint": f"model-{index}", "train_accuracy": 1, "test_accuracy": test.mean(), **values})
    table = pd.DataFrame(rows)
    table[["checkpoint"]].assign(mine=table.m1 + table.m2).to_csv(folder / "joined.csv", index=False)
    settings = pd.DataFrame(random.integers(3, size=(count, COLUMNS))).add_prefix("hparams.h")
    table.join(settings).to_csv(folder / "wide.csv", index=False)
    return records, folder / "joined.csv", folder / "wide.csv"
