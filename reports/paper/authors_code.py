"""Whether each way in which the authors' code differs from their text changes the order of models.

From the repository's root: python reports/paper/authors_code.py SHARED
"""

import math
import sys
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import torch
from torch import Tensor

from vprobe.pipeline.measurement import Measurement
from vprobe.pipeline.opening import open_one
from vprobe.pipeline.options import MeasureOptions
from vprobe.probes.family import Family
from vprobe.probes.information import Features, Probing, probe_losses
from vprobe.probes.nuisances import base_expansion, class_means, surprise
from vprobe.report.markup import markdown
from vprobe.runtime.randomness import generator_for
from vprobe.text_table import Table

CLASSES, CONVERGED = 10, 0.03


@dataclass(frozen=True)
class Way:
    """The defaults follow the paper's text."""

    width: int = 8
    seed: int = 0
    summed_bits: bool = False
    whole_set_digits: int | None = None
    share: float = 1.0
    shuffled: bool = True


V, V_MINUS = Way(), Way(width=2)
PAIRS = {
    "None: another seed": (V, replace(V, seed=1)),
    "Conditional entropies, summed over digits, in bits": (V, replace(V, summed_bits=True)),
    "Examples numbered in the whole set": (V, replace(V, whole_set_digits=4)),
    "Nine tenths of the examples": (V, replace(V, share=0.9)),
    "Batches not shuffled": (V, replace(V, shuffled=False)),
    "Those four together": (V, replace(V, summed_bits=True, whole_set_digits=4, share=0.9, shuffled=False)),
    "None: V⁻ with another seed": (V_MINUS, replace(V_MINUS, seed=1)),
    "V⁻ on five digits of the whole set": (V_MINUS, replace(V_MINUS, whole_set_digits=5)),
}


def minimality(features: Tensor, labels: Tensor, way: Way) -> float:
    """One fit under the paper's protocol."""
    features, labels = (part[: int(way.share * len(labels))] for part in (features, labels))
    if way.whole_set_digits:
        targets = torch.arange(len(labels)) // CLASSES ** torch.arange(way.whole_set_digits)[:, None] % CLASSES
    else:
        targets = base_expansion(labels, generator_for("numbering", way.seed)).T
    probing = Probing(Family.of_size(way.width, 2), "paper", seed=way.seed)
    with nullcontext() if way.shuffled else patch("torch.randperm", lambda count, **_: torch.arange(count)):
        losses = probe_losses(Features(features[None]), targets, CLASSES, probing)[0].double()
    if way.summed_bits:
        return -float(losses.mean(1).sum()) / math.log(2)
    return float(class_means(surprise(targets, labels) - losses, labels).clamp_min(0).mean())


def main(shared: Path) -> None:
    """Write authors-code.md beside this file."""
    flags = {"model": f"{shared}/vgg-zoo/nets.py:Vgg", "train_size": 2000, "normalize": "cifar10", "input_size": 32}
    ways, rows = {way for pair in PAIRS.values() for way in pair}, []
    options = MeasureOptions()
    for file in sorted(shared.glob("vgg-zoo/*.pt")):
        subject = Measurement(open_one(file, "cifar10", flags, None, options).load(), options).subject
        if subject.fit().loss < CONVERGED:
            rows.append({way: minimality(subject.features, subject.labels, way) for way in ways})
    values = pd.DataFrame(rows)
    cells = [[name, f"{values[text].corr(values[code], 'kendall'):.2f}"] for name, (text, code) in PAIRS.items()]
    note = f"The {len(rows)} converged models of vgg-zoo, without noise. V has 8 units, since 128 memorize these sets."
    table = Table("The authors' code against their text", ["Difference", "τ with the text's values"], cells, [note])
    Path(__file__).with_name("authors-code.md").write_text(markdown(table) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
