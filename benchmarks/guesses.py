"""How often `resolve` is right, refuses, or misreads, on checkpoints whose inputs and classes are known."""

import csv
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import vprobe
from benchmarks.guessing.runs import SAVED_EPOCHS, Run
from benchmarks.meters import as_tensor
from vprobe.data.named import data_folder
from vprobe.data.reader import DataReader
from vprobe.inputs.preprocess import parse_normalization
from vprobe.notes import MEASURED_WRONGLY
from vprobe.plans.loading import PlanFiles
from vprobe.text_table import Table

# The rules were developed on the seeds below these.
SEEDS = range(620, 660)
OUTCOMES = ("right", "refused", "misread")
# Pillow and torch resize a little differently. The closest two normalizations differ by four times this.
TOLERANCE = 0.015


def run(shared: str, **_: object) -> Iterator[Table]:
    """CIFAR-10 and MNIST are read from $VPROBE_DATA_DIR, and the trained runs are kept there."""
    counts: dict[str, Counter[str]] = {}
    for drawn in map(Run.drawn, SEEDS):
        for case, outcome in outcomes_of(drawn, data_folder(None) / "guesses").items():
            counts.setdefault(case, Counter())[outcome] += 1
    counts["all"] = sum(counts.values(), Counter())
    counts["public models, with --model"] = Counter(public_outcomes(Path(shared)))
    rows = [[case, *(str(found[outcome]) for outcome in OUTCOMES)] for case, found in counts.items()]
    yield Table("Guesses with no flag on inputs or classes", ["", *OUTCOMES], rows)


def outcomes_of(drawn: Run, folder: Path) -> dict[str, str]:
    files = drawn.checkpoints(folder)
    cases = {f"epoch {epoch} alone": [file] for epoch, file in zip(SAVED_EPOCHS, files, strict=True)}
    return {case: _outcome(drawn, paths, folder) for case, paths in (cases | {"the whole run": files}).items()}


def _outcome(drawn: Run, paths: list[Path], folder: Path) -> str:
    """A record that says that it is measured wrongly is never recommended, and so counts as refused."""
    flags: Any = drawn.flags()
    try:
        plan = vprobe.resolve(paths, folder / drawn.data, flags)[-1]
    except vprobe.InputError:
        return "refused"
    read = PlanFiles(plan, DataReader()).load(torch.device("cpu")).data.train
    pixels, labels = drawn.examples(folder)
    inputs, truth = as_tensor(read, plan.preprocessing), drawn.normalized(pixels)
    has_inputs = inputs.shape == truth.shape and (inputs - truth).abs().mean() < TOLERANCE * truth.std()
    if has_inputs and torch.equal(read.labels, labels):
        return "right"
    with tempfile.TemporaryDirectory() as out:
        [record] = vprobe.measure_files(plan, measures="none", out=out)
    return "refused" if any(note.code in MEASURED_WRONGLY for note in record.notes) else "misread"


def public_outcomes(shared: Path) -> Iterator[str]:
    models: dict[Path, tuple[Any, str]] = {file: ({}, "imagenet") for file in shared.glob("checkpoints/*.th")}
    with (shared / "public-zoo/models.csv").open() as stream:
        for row in csv.DictReader(stream):
            arguments = {"depth": int(row["depth"]), "residual": row["residual"] == "true"} if row["depth"] else {}
            flags = {"model": f"{shared}/public-zoo/nets.py:{row['network']}", "model_args": arguments}
            models[shared / "public-zoo" / row["file"]] = flags, row["normalize"]
    for file, (known, normalization) in models.items():
        try:
            [plan] = vprobe.resolve(file, "cifar10", known)
        except vprobe.InputError:
            yield "refused"
            continue
        found, truth = plan.preprocessing, parse_normalization(normalization)
        is_right = (set(found.mean), set(found.std)) == (set(truth[0]), set(truth[1]))
        yield "right" if is_right and found.size is None and not found.decoding else "misread"
