"""The command `vprobe assess`."""

import json
from pathlib import Path
from typing import Any

import click

from vprobe.cli import options
from vprobe.cli.ask import suggest_asking
from vprobe.cli.display import say, started
from vprobe.files import check_output
from vprobe.records.assessment import VALIDATION


@click.command()
@click.argument("checkpoint", metavar="CKPT")
@options.evidence
@options.unlabelled
@click.option("--out", "outs", multiple=True, type=options.PATH, help="A .html or .json file.")
@options.one_pass
@options.as_json
def assess(checkpoint: str, outs: tuple[Path, ...], as_json: bool, **given: Any) -> None:
    """Say how good one checkpoint is: its accuracy, its temperature, its weak classes and its doubtful labels.

    \b
    Examples:
      vprobe assess best.pt --data cifar10
      vprobe assess best.pt --data train.csv --model nets.py:Net --out report.html
      vprobe assess best.pt --data visits.csv --groups patient --validation new-visits.csv
      vprobe assess best.pt --data images/ --unlabelled new-images/
    """
    from vprobe.report.assessment import SUFFIXES

    for out in outs:
        check_output(out, SUFFIXES, options.inputs_among([checkpoint], given))
    flags, train = options.popped_flags(given), given.pop("data")
    with started(given["device"]):
        from vprobe.pipeline.assess import assess

        result = assess(checkpoint, train, flags=flags, **given)
    if as_json:
        click.echo(json.dumps(result.to_dict()))
    else:
        say(str(result))
    for out in outs:
        result.save(out)
    is_withheld = result.accuracy is None and result.evidence != VALIDATION
    if is_withheld or (given["unlabelled"] and not result.asked):
        suggest_asking([checkpoint], as_json)
