"""The command `vprobe ask`, and the lines with which `rank` and `assess` point to it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from vprobe.cli import options
from vprobe.cli.display import Errors, say, started
from vprobe.errors import listed
from vprobe.files import check_output
from vprobe.records.question import LABEL, NO_CLASS


@options.command()
@click.argument("paths", nargs=-1, required=True, metavar="CKPT...")
@options.unlabelled
@click.option("--count", default=100, show_default=True, type=options.POSITIVE, help="How many inputs to pick.")
@click.option(
    "--out",
    required=True,
    type=options.PATH,
    help="The .csv file to write. If it is a file that you have filled in, the new inputs are added below.",
)
@click.option(
    "--validation",
    metavar="FILE",
    help="A file that you filled in earlier, to continue from. Its rows are copied to --out.",
)
@click.option(
    "--groups",
    metavar="COLUMN",
    help="The column that you give `rank` as --groups, so that it is not taken for a feature.",
)
@options.asking
def ask(paths: tuple[str, ...], out: Path, **given: Any) -> None:
    """Pick the unlabelled inputs that are most worth labelling.

    It writes them to a CSV file. Fill in the column `label`, and give the file to `rank` or `assess` as --validation.
    They then estimate each model's accuracy on all of the unlabelled inputs. CKPT is a checkpoint or a folder of them.

    \b
    Examples:
      vprobe ask checkpoints/ --data images/ --unlabelled new-images/ --out questions.csv
      vprobe rank checkpoints/ --data images/ --validation questions.csv
    """
    check_output(out, [".csv"], options.inputs_among(paths, given | {"validation": None}))
    errors, flags, train = Errors(), options.popped_flags(given), given.pop("data")
    with started(given["device"]):
        from vprobe.asking.questions import questions_in
        from vprobe.pipeline.ask import ask

        if given["validation"] is None and (held := questions_in(out, given["unlabelled"])):
            given["validation"] = held if held.table[LABEL].str.strip().any() else None
        questions = ask(paths, train=train, flags=flags, on_error=errors.report, **given)
    page = questions.save(out)
    how = f"Label them on the page {page}, and save its file over {out}" if page else f"Fill in its column {LABEL!r}"
    place = ", below the earlier ones" if given["validation"] else ""
    say(f"{out} has {len(questions.rows):,} new questions{place}. {how}.")
    say("Label them from the top, and stop when you like. Do not delete any column.")
    say(f"The classes are {listed(map(repr, questions.classes), 100)}. Write {NO_CLASS} where none fits.")
    say(f"Then run: {options.command_line('rank', *paths, '--validation', out)}")
    errors.exit(has_results=True)


def suggest_asking(paths: Sequence[str], as_json: bool) -> None:
    """End a command whose answer is withheld, or unsure for lack of labels, with the one that leads to a good one."""
    has_inputs = click.get_current_context().params["unlabelled"]
    more = [] if has_inputs else ["--unlabelled", "NEW_INPUTS"]
    command = options.command_line("ask", *paths, *more, "--count", 100, "--out", "questions.csv")
    click.echo(f"For a reliable answer, label the new inputs that this command picks: {command}", err=as_json)


def suggest_a_round(paths: Sequence[str], count: int, filled: str, as_json: bool) -> None:
    """End a ranking whose leaders are tied with the command that asks for more labels."""
    out = f"{Path(filled).with_suffix('')}-more.csv"
    command = options.command_line("ask", *paths, "--validation", filled, "--count", count, "--out", out)
    click.echo(f"To ask for more labels: {command}", err=as_json)
