"""The tables and galleries about one model: its classes, its disputed labels, and the stand-ins that it answered."""

from collections.abc import Sequence
from pathlib import PurePath

from vprobe.errors import listed
from vprobe.records.assessment import STAND_INS, ClassResult, DisputedExample, Interval, ShownStandIn
from vprobe.report.summary import Gallery, Picture
from vprobe.text_table import Table

MOST_DISPUTED_SHOWN = 6
RATES = (
    "Recall is the share of a class's examples that the model finds. "
    "Precision is the share of its predictions of that class that are right."
)
CONFUSIONS_OF_STAND_INS = "Stand-ins can miss confusions that real data would show."
DISPUTES = (
    "These examples look more like another class, so check them. Their labels may still be right, above all where "
    "classes overlap. An example's number is its position in the training data, counting from 0."
)
CONTENTS_LEFT_OUT = "The examples themselves are left out. `vprobe assess --examples training` shows them."
HOW_MADE = "vprobe made these by altering and blending training examples."
COARSE = "They are blurred here, to hide the details of the training images. The model saw them sharp."
CELLS = "Only the first columns are shown. A value that few training examples have is hidden."


def classes_table(
    title: str, classes: Sequence[ClassResult], evidence: str | None, most_rows: int | None = None
) -> Table:
    """Each class's recall and precision, and what it is mistaken for."""
    rows = [
        [
            result.name,
            _rate(result.recall, result.recall_interval),
            _rate(result.precision, result.precision_interval),
            listed(f"{name} ({share:.0%})" for name, share in result.confusions.items()),
            f"{result.examples:,}",
        ]
        for result in classes[:most_rows]
    ]
    if any(result.recall_interval for result in classes):
        notes = [RATES, "The ranges are 90% intervals."]
    else:
        notes = [RATES, "These figures are not estimates. Use them only to see which classes are the weakest."]
    if evidence == STAND_INS:
        notes.append(CONFUSIONS_OF_STAND_INS)
    if len(rows) < len(classes):
        notes.append(f"{len(classes) - len(rows)} more classes are on the page that --out FILE.html writes.")
    return Table(title, ["class", "recall", "precision", "mistaken for", "training examples"], rows, notes)


def disputed_part(disputed: Sequence[DisputedExample], with_contents: bool, with_pictures: bool) -> Table | Gallery:
    """The most disputed labels. The examples themselves are shown only `with_contents`."""
    title, shown = "Training labels that may be wrong", disputed[:MOST_DISPUTED_SHOWN]
    notes = [DISPUTES] if with_contents else [DISPUTES, CONTENTS_LEFT_OUT]
    if len(shown) < len(disputed):
        notes.append(f"`vprobe assess --json` lists {len(disputed) - len(shown)} more.")
    if with_contents and with_pictures and shown[0].picture:
        return Gallery(title, list(map(_picture_of, shown)), notes)
    header = ["example", "labelled", "looks like", "doubt", "label's probability"]
    rows = [[str(each.row), each.label, each.preferred, each.strength, _probability(each)] for each in shown]
    if with_contents and any(example.content for example in shown):
        header.append("input")
        for row, example in zip(rows, shown, strict=True):
            row.append(example.content)
    return Table(title, header, rows, notes)


def stand_ins_part(stand_ins: Sequence[ShownStandIn], is_sharp: bool) -> Table | Gallery:
    """A few of the stand-ins, each with its class. Images are blurred unless `is_sharp`."""
    title = "Some of the stand-ins"
    if stand_ins[0].cells:
        rows = [[each.label, *each.cells.values()] for each in stand_ins]
        return Table(title, ["class", *stand_ins[0].cells], rows, [HOW_MADE, CELLS])
    pictures = [Picture((each.picture if is_sharp else each.coarse_picture) or "", [each.label]) for each in stand_ins]
    return Gallery(title, pictures, [HOW_MADE] if is_sharp else [HOW_MADE, COARSE], is_blurred=not is_sharp)


def _rate(value: float | None, interval: tuple[float, float] | None) -> str:
    if value is None:
        return "n/a"
    return "{} ({})".format(*Interval(value, *interval).cells()) if interval else f"{value:.0%}"


def _probability(example: DisputedExample) -> str:
    return "under 0.1%" if example.label_probability < 0.001 else f"{example.label_probability:.1%}"


def _picture_of(example: DisputedExample) -> Picture:
    name = PurePath(example.content).name or f"example {example.row}"
    caption = [f"labelled {example.label}", f"looks like {example.preferred}", f"{example.strength} doubt", name]
    return Picture(example.picture or "", caption)
