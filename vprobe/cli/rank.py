"""The command `vprobe rank`."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from vprobe.cli import options
from vprobe.cli.ask import suggest_a_round, suggest_asking
from vprobe.cli.display import Errors, say, say_written, show, started
from vprobe.files import check_output
from vprobe.notes import handled_notes
from vprobe.records.assessment import VALIDATION
from vprobe.records.estimate import METRICS


@options.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--metric", type=click.Choice(METRICS), help="The metric to order the models by. [default: accuracy]")
@options.evidence
@options.unlabelled
@click.option(
    "--out", "outs", multiple=True, type=options.PATH, help="Also write the result to a .html, .md, .csv or .json file."
)
@options.examples
@click.option("--plot", type=options.PATH, help="Draw the scores against the epochs, to a .png or .pdf file.")
@click.option(
    "--by",
    default="gap_score",
    metavar="MEASURE",
    help="If PATH holds records, the measure to order by. [default: gap_score]",
)
@options.one_pass
@options.as_json
def rank(
    paths: tuple[str, ...], outs: tuple[Path, ...], plot: Path | None, examples: Any, as_json: bool, **given: Any
) -> None:
    """Say which checkpoint to keep.

    The models are tested on --validation if you give it. Otherwise a scikit-learn estimator is cross-validated, and
    any other model is tested on stand-ins, which are artificial examples made from the training set. With
    --unlabelled, the order is instead by an estimate of the accuracy on those inputs, or for text, by the
    models' agreement on them. A filled file of `vprobe ask` as --validation always decides the order itself.

    PATH is a checkpoint or a folder of them. Without --data, it may be a folder of the JSON records that
    `vprobe measure` wrote.

    \b
    Examples:
      vprobe rank checkpoints/ --data cifar10
      vprobe rank checkpoints/ --data train.csv --model nets.py:Net --out ranking.html
      vprobe rank checkpoints/ --data images/ --validation labelled-images/
      vprobe rank checkpoints/ --data images/ --unlabelled new-images/
      vprobe rank results/ --by sharpness --json
    """
    from vprobe.pipeline.rank import is_of_records, rank
    from vprobe.report.ranking import SUFFIXES

    for out in outs:
        check_output(out, SUFFIXES, options.inputs_among(paths, given))
    if plot is not None:
        check_output(plot, (".png", ".pdf"), options.inputs_among(paths, given))
    errors, flags, train = Errors(), options.popped_flags(given), given.pop("data")
    needs_torch = not is_of_records(paths, train, given["unlabelled"], flags, given["stand_ins"], given["validation"])
    shown_in_table = () if as_json else ("self_check_failed",)
    with started(given["device"]) if needs_torch else nullcontext(), handled_notes(lambda _: None, shown_in_table):
        ranking = rank(paths, train=train, flags=flags, on_error=errors.report, **given)
    if as_json:
        click.echo("\n".join(map(json.dumps, ranking.to_dicts())))
    else:
        for table in ranking.tables():
            show(table)
        say("\n".join([*ranking.closing(), "", ranking.verdict()]))
    for out in outs:
        ranking.save(out, examples)
    say_written(outs, examples, as_json)
    if plot is not None:
        ranking.plot(plot)
    best = ranking[0]
    is_withheld = not best.recommended or (needs_torch and best.accuracy is None)
    if (is_withheld and best.evidence != VALIDATION) or (given["unlabelled"] and not best.asked):
        suggest_asking(paths if needs_torch else ["CHECKPOINTS", "--data", "DATA"], as_json)
    elif best.more_labels:
        suggest_a_round(paths, best.more_labels, given["validation"], as_json)
    errors.exit(has_results=True)
