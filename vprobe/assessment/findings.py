"""The examples that a result shows: disputed training examples, and a few stand-ins."""

import base64
import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from vprobe.assessment.label_doubt import Disputes
from vprobe.data.examples import Examples
from vprobe.records.assessment import DisputedExample, ShownStandIn
from vprobe.standins.making import StandIns

MOST_DISPUTED = 24
LARGEST_PICTURE = 128
# A dispute has the first of these strengths whose limit its label's probability is under.
STRENGTHS = {"strong": 0.01, "moderate": 0.1, "weak": math.inf}
SHOWN_STAND_INS = 6
# The shown stand-ins are chosen among so many.
CANDIDATES = 24
# A stand-in resembles the examples that it was made from, so a page shows it small.
LARGEST_STAND_IN = 48


def disputed_examples(train: Examples, disputes: Disputes, names: Sequence[str]) -> list[DisputedExample]:
    """The most disputed of the examples for which another class is preferred."""
    order = disputes.losses.argsort(descending=True, stable=True)
    positions = order[disputes.preferred[order] != train.labels[order]][:MOST_DISPUTED]
    examples = []
    for position in positions.tolist():
        doubt = float(disputes.losses[position])
        probability = math.exp(-doubt / disputes.judges)
        examples.append(
            DisputedExample(
                row=int(train.rows[position]),
                label=names[int(train.labels[position])],
                preferred=names[int(disputes.preferred[position])],
                doubt=doubt,
                label_probability=probability,
                strength=next(name for name, limit in STRENGTHS.items() if probability < limit),
                content=train.inputs.line(position),
                picture=encoded(train.inputs.picture(position), LARGEST_PICTURE, "png"),
            )
        )
    return examples


def shown_stand_ins(stand_ins: StandIns, names: Sequence[str]) -> list[ShownStandIn]:
    """A few stand-ins to show, none of which is a training example. The user's own may be, and are never shown."""
    if not isinstance(stand_ins.generator, str) or stand_ins.checks["accuracy"].obstacle:
        return []
    candidates = stand_ins.examples.take(stand_ins.spread_order()[:CANDIDATES])
    inputs = candidates.inputs
    labels = [names[label] for label in candidates.labels.tolist()]
    if inputs.picture(0) is not None:
        return [
            ShownStandIn(label, "", encoded(inputs.picture(position), LARGEST_STAND_IN, "png"))
            for position, label in enumerate(labels[:SHOWN_STAND_INS])
        ]
    # A row of a few categories often equals a real one by chance.
    are_new = ~np.isin(inputs.keys.exact, stand_ins.pool.sample.inputs.keys.exact)
    positions = np.flatnonzero(are_new)[:SHOWN_STAND_INS].tolist()
    return [ShownStandIn(labels[position], inputs.line(position)) for position in positions]


def encoded(picture: Tensor | None, longest_side: int, file_format: str) -> str | None:
    """A picture as a file in base 64."""
    if picture is None:
        return None
    pixels = (255 * picture.expand(3, -1, -1)).round().clamp(0, 255).byte().permute(1, 2, 0)
    image, file = Image.fromarray(pixels.numpy()), io.BytesIO()
    image.thumbnail((longest_side, longest_side))
    image.save(file, file_format, quality=90, subsampling=0)
    return base64.b64encode(file.getvalue()).decode()
