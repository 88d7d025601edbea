"""The command `vprobe ask`."""

from pathlib import Path
from typing import Any

import click

from vprobe.cli import options
from vprobe.cli.display import Errors, say, started
from vprobe.errors import listed
from vprobe.files import check_output
from vprobe.records.question import LABEL, NO_CLASS


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="CKPT...")
@options.unlabelled
@click.option("--count", default=100, show_default=True, type=options.POSITIVE, help="The number of new questions.")
@click.option("--out", required=True, type=options.PATH, help="A .csv file. If it has labels, a round is added to it.")
@click.option("--validation", metavar="FILE", help="The filled file of earlier rounds, where that is not --out.")
@options.asking
def ask(paths: tuple[str, ...], out: Path, **given: Any) -> None:
    """Choose the unlabelled inputs whose labels are worth the most. Fill in the file, and give it as --validation.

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
    how = f"Label them in a browser on {page}, and save the file there" if page else f"Fill in its column {LABEL!r}"
    say(f"{out} has {len(questions.rows):,} new questions. {how}. Work from the top, and stop when you like.")
    say(f"The classes are {listed(questions.classes, 100)}. Write {NO_CLASS} where none fits.")
    say(f"Then run: {options.command_line('rank', paths, '--validation', out)}")
    errors.exit(has_results=True)


def suggest(paths: list[str], is_withheld: bool, more: int | None = None) -> None:
    """End `rank` or `assess` with the command that would settle a withheld answer, or a tie in `more` labels."""
    given = click.get_current_context().params
    if more or is_withheld:
        flags = ["--count", more or 100, "--out", "questions.csv"]
        if more:
            flags[2:] = (
                "--validation",
                given["validation"],
                "--out",
                f"{Path(given['validation']).with_suffix('')}-more.csv",
            )
        if given["unlabelled"] or not more:
            flags += "--unlabelled", given["unlabelled"] or "NEW_INPUTS"
        command = options.command_line("ask", paths, *flags)
        click.echo(f"To settle it, label the inputs that this picks: {command}", err=given["as_json"])
