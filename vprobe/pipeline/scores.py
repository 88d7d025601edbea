"""The training examples that the probes single out most: a table of all, and a picture of the top ones."""

from collections.abc import Sequence
from pathlib import Path

import torch

from vprobe.data.split import Split
from vprobe.records import Estimate
from vprobe.report import markup, plots
from vprobe.runtime.files import write_atomically
from vprobe.runtime.progress import tell

PICTURED = 32


def save_example_scores(estimate: Estimate, split: Split, class_names: Sequence[str], stem: Path) -> None:
    """A score is the nats that the probes know of an example's nuisances beyond what its class says."""
    if estimate.scores is None:
        tell(f"warning: there are no per-example scores, since v_minimality has no value: {estimate.reason}")
        return
    scores = torch.tensor(estimate.scores, dtype=torch.float64)
    order = scores.argsort(descending=True, stable=True)
    indices, names = split.rows[order].tolist(), [class_names[label] for label in split.labels[order].tolist()]
    files = [getattr(split.source, "name", lambda _: "")(index) for index in indices]
    rows = zip(indices, names, scores[order].tolist(), files, strict=True)
    write_atomically(Path(f"{stem}.csv"), markup.csv_text([["index", "class", "score", "file"], *rows]))
    tell(f"Per-example scores: {stem}.csv")
    images = split.inputs(order[:PICTURED]).float()
    if images.ndim != 4 or images.shape[1] not in (1, 3):
        return
    low, high = images.amin((0, 2, 3), keepdim=True), images.amax((0, 2, 3), keepdim=True)
    images = ((images - low) / (high - low).clamp_min(1e-9)).expand(-1, 3, -1, -1).permute(0, 2, 3, 1)
    figure, axes = plots.panels(len(images), 1.4, 1.7, across=8)
    for one, image, index, name, score in zip(axes, images, indices, names, scores[order], strict=False):
        one.imshow(image.numpy())
        one.set_title(f"#{index}: {score:.2f} nats\nclass {plots.literal(name[:14])}", fontsize=8)
        one.axis("off")
    plots.save(figure, Path(f"{stem}.png"))
