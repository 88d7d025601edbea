"""The training examples that the probes single out most: a table of all, and a picture of the top ones."""

from collections.abc import Sequence
from pathlib import Path

import torch

from vprobe.data.examples import Examples
from vprobe.files import write_atomically
from vprobe.records.estimate import Estimate
from vprobe.report import markup
from vprobe.report.plots import save_images
from vprobe.runtime.progress import log

PICTURED = 32


def save_example_scores(estimate: Estimate, train: Examples, class_names: Sequence[str], stem: Path) -> None:
    """Write each example's score: the nats that the probes know of its nuisances beyond what its class says."""
    if estimate.scores is None:
        log.info(f"warning: there are no per-example scores, since v_minimality has no value: {estimate.reason}")
        return
    scores = torch.tensor(estimate.scores, dtype=torch.float64)
    order = scores.argsort(descending=True, stable=True)
    indices, names = train.rows[order].tolist(), [class_names[label] for label in train.labels[order].tolist()]
    has_pictures = train.inputs.picture(0) is not None
    files = [train.inputs.line(position) if has_pictures else "" for position in order.tolist()]
    rows = zip(indices, names, scores[order].tolist(), files, strict=True)
    write_atomically(Path(f"{stem}.csv"), markup.csv_text([["index", "class", "score", "file"], *rows]))
    log.info(f"Per-example scores: {stem}.csv")
    if has_pictures:
        images = list(map(train.inputs.picture, order[:PICTURED].tolist()))
        titles = [f"#{indices[at]}: {scores[order[at]]:.2f} nats\nclass {names[at]}" for at in range(len(images))]
        save_images(images, titles, Path(f"{stem}.png"))
