"""The tables of a ranking: the order of all models, and each training run along its epochs."""

from collections.abc import Sequence
from itertools import groupby

from vprobe.errors import listed
from vprobe.records.assessment import STAND_INS
from vprobe.report.ranked import Ranked, RankedModels
from vprobe.stats.ranking import LEADERS, MOST_ALL_TIED
from vprobe.text_table import Table

MOST_RUNS_SHOWN = 4


def tables_of(ranking: RankedModels) -> list[Table]:
    """The table of the order, and then one for each leading run."""
    if ranking.check and ranking.check.obstacle:
        unordered = Table("In no order", ["checkpoint"], [[entry.name] for entry in ranking])
        _add_notes(unordered, ranking)
        return [unordered]
    runs = ranking.runs()
    is_trusted = ranking.check is None or ranking[0].recommended
    of_runs = [_run_table(name, runs[name], ranking.metrics, is_trusted) for name in list(runs)[:MOST_RUNS_SHOWN]]
    if len(runs) > MOST_RUNS_SHOWN:
        of_runs[-1].notes.append(f"{len(runs) - MOST_RUNS_SHOWN} more runs rank lower.")
    return [_order_table(ranking), *of_runs]


def _order_table(ranking: RankedModels) -> Table:
    metrics = ranking.metrics
    rows = [[str(entry.rank), entry.name, *entry.cells(metrics).values(), _tied_ranks(entry)] for entry in ranking]
    table = Table("The best first", ["rank", "checkpoint", *ranking[0].cells(metrics), "tied ranks"], rows)
    _add_notes(table, ranking)
    table.notes += _how_to_read(ranking)
    return table


def _how_to_read(ranking: RankedModels) -> list[str]:
    notes = []
    if any(not entry.fits and entry.stand_in_accuracy is None for entry in ranking):
        notes.append("* Its training accuracy is well below the best, so it is ranked after those that fit better.")
    if any(entry.tied_with for entry in ranking):
        source = "an estimate without labels" if ranking[0].is_by_unlabelled else "the evidence"
        notes.append(f"Models are tied where their difference is within the error of {source}.")
    if len(ranking) > MOST_ALL_TIED:
        notes.append(f"Among so many checkpoints, only ties with the first {LEADERS} are judged.")
    if ranking[0].measure is not None:
        return notes
    if ranking[0].is_by_unlabelled:
        notes.append("Both accuracies are estimates. The first is for the unlabelled data, and the second ignores it.")
    if any(entry.behind for entry in ranking):
        notes.append(_about_order(ranking))
    if len({entry.stand_ins_seen for entry in ranking if entry.evidence == STAND_INS}) > 1:
        notes.append("To save time, a model stops early when further stand-ins would hardly change its place.")
    if any(entry.accuracy is None and entry.reason is None for entry in ranking):
        notes.append("To save time, only the leading models have an estimate. `vprobe assess` gives any other.")
    return notes


def _about_order(ranking: RankedModels) -> str:
    order = "The order is by points behind: how far a model's {} is below the first model's."
    if ranking[0].is_by_unlabelled:
        is_estimated = all(entry.unlabelled_interval for entry in ranking)
        return order.format(
            "estimated accuracy on the unlabelled data" if is_estimated else "score on the unlabelled data"
        )
    has_stand_ins = any(entry.evidence == STAND_INS for entry in ranking)
    caution = " Stand-ins can exaggerate that distance." if has_stand_ins else ""
    return order.format("plain score on the evidence") + caution


def _add_notes(table: Table, ranking: RankedModels) -> None:
    """Give each row the numbers of its notes, and put their texts below the table."""
    texts = dict.fromkeys(note.text for entry in ranking for note in entry.notes)
    numbers = {text: f"[{number}]" for number, text in enumerate(texts, 1)}
    if numbers:
        table.header.append("notes")
        for row, entry in zip(table.rows, ranking, strict=True):
            marks = [numbers[note.text] for note in entry.notes]
            row.append(" ".join([*marks, "not recommended"] if entry.is_measured_wrongly else marks))
    table.notes += [f"{number} {text}." for text, number in numbers.items()]


def _tied_ranks(entry: Ranked) -> str:
    """An entry's rank and those tied with it, in stretches such as "1 to 3, 5"."""
    ranks = sorted([*entry.tied_with, entry.rank]) if entry.tied_with else []
    stretches = [[rank for _, rank in part] for _, part in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])]
    return listed(f"{part[0]} to {part[-1]}" if len(part) > 1 else part[0] for part in stretches)


def _run_table(name: str, run: list[Ranked], metrics: Sequence[str], is_trusted: bool) -> Table:
    best = min(run, key=lambda entry: entry.rank)
    verdicts = dict.fromkeys(best.tied_with, "tied with the best") | {best.rank: "best of this run"}
    if not is_trusted:
        verdicts = {}
    rows = [[f"{e.progress:g}", *e.cells(metrics).values(), str(e.rank), verdicts.get(e.rank, "")] for e in run]
    return Table(f"Along the training run {name!r}", [str(best.unit), *best.cells(metrics), "rank", ""], rows)
