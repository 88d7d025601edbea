"""The command `vprobe assess`."""

import json
from pathlib import Path
from typing import Any

import click

from vprobe.cli import options
from vprobe.cli.ask import suggest_asking
from vprobe.cli.display import say, say_written, started
from vprobe.files import check_output
from vprobe.records.assessment import VALIDATION


@options.command()
@click.argument("checkpoint", metavar="CKPT")
@options.evidence
@options.unlabelled
@click.option("--out", "outs", multiple=True, type=options.PATH, help="Also write the result to a .html or .json file.")
@options.examples
@options.one_pass
@options.as_json
def assess(checkpoint: str, outs: tuple[Path, ...], examples: Any, as_json: bool, **given: Any) -> None:
    """Estimate one checkpoint's accuracy, and find its weak spots.

    It gives the test accuracy with an interval, each class's recall and precision, the training labels that look
    wrong, and a temperature that calibrates the probabilities. The model is tested on --validation if you give it.
    Otherwise a scikit-learn estimator is cross-validated, and any other model is tested on stand-ins, which are
    artificial examples made from the training set.

    \b
    Examples:
      vprobe assess best.pt --data images/ --input-size 224 --normalize imagenet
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
        click.echo(json.dumps(result.to_dict(examples)))
    else:
        say(str(result))
    for out in outs:
        result.save(out, examples)
    say_written(outs, examples, as_json)
    is_withheld = result.accuracy is None and result.evidence != VALIDATION
    if is_withheld or (given["unlabelled"] and not result.asked):
        suggest_asking([checkpoint], as_json)
