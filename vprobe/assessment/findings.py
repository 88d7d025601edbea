"""A model's weak classes and its disputed examples, in the form in which people read them."""

import base64
import io
from collections.abc import Sequence

from PIL import Image
from torch import Tensor

from vprobe.assessment.evidence import Evidence
from vprobe.assessment.label_doubt import Disputes
from vprobe.data.examples import Examples
from vprobe.records.assessment import ClassResult, DisputedExample

MOST_CONFUSIONS, LEAST_CONFUSION = 3, 0.02
MOST_DISPUTED, LARGEST_PICTURE = 24, 128


def class_results(
    evidence: Evidence, labels: Tensor, names: Sequence[str], accuracy: float | None
) -> list[ClassResult]:
    """Each class's recall and confusions, the weakest first, moved to match the `accuracy`.

    Errors that the evidence lacks are spread evenly over the classes. Any excess is taken from each in proportion.
    """
    counts = evidence.confusions()
    (actual, predicted), amounts = counts.indices(), counts.values()
    errors = 1 - evidence.accuracy
    lacking = 0.0 if accuracy is None else evidence.accuracy - accuracy
    scale = 1 + lacking / errors if lacking < 0 < errors else 1.0
    sizes = labels.bincount(minlength=len(names))
    results = []
    for label in sizes.nonzero()[:, 0].tolist():
        own = amounts[actual == label]
        taken_for = dict(zip(predicted[actual == label].tolist(), (own / own.sum()).tolist(), strict=True))
        missed = 1 - taken_for.pop(label, 0.0)
        usual = sorted(taken_for, key=taken_for.__getitem__, reverse=True)[:MOST_CONFUSIONS]
        confusions = {names[other]: scale * taken_for[other] for other in usual}
        confusions = {name: share for name, share in confusions.items() if share >= LEAST_CONFUSION}
        recall = max(0.0, 1 - scale * missed - max(0.0, lacking)) if own.sum() > 0.5 else None
        if evidence.check.obstacle:
            recall, confusions = None, {}
        results.append(ClassResult(names[label], int(sizes[label]), recall, confusions))
    return sorted(results, key=lambda result: 2 if result.recall is None else result.recall)


def disputed_examples(train: Examples, disputes: Disputes, names: Sequence[str]) -> list[DisputedExample]:
    """The most disputed of the examples for which another class is preferred."""
    order = disputes.losses.argsort(descending=True, stable=True)
    positions = order[disputes.preferred[order] != train.labels[order]][:MOST_DISPUTED]
    return [
        DisputedExample(
            int(train.rows[position]),
            names[int(train.labels[position])],
            names[int(disputes.preferred[position])],
            float(disputes.losses[position]),
            train.inputs.line(position),
            encoded(train.inputs.picture(position), LARGEST_PICTURE, "png"),
        )
        for position in positions.tolist()
    ]


def encoded(picture: Tensor | None, longest_side: int, file_format: str) -> str | None:
    """A picture as a file in base 64."""
    if picture is None:
        return None
    pixels = (255 * picture.expand(3, -1, -1)).round().clamp(0, 255).byte().permute(1, 2, 0)
    image, file = Image.fromarray(pixels.numpy()), io.BytesIO()
    image.thumbnail((longest_side, longest_side))
    image.save(file, file_format, quality=90, subsampling=0)
    return base64.b64encode(file.getvalue()).decode()
