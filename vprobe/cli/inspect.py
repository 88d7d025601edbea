"""The command `vprobe inspect`."""

import json
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from vprobe.cli import options
from vprobe.cli.display import say, started


@options.command()
@click.argument("checkpoint", metavar="CKPT")
@options.model
@options.as_json
def inspect(checkpoint: str, as_json: bool, **given: Any) -> None:
    """Show what a checkpoint file holds.

    It prints the architecture, the head, and any saved hyperparameters. It needs no data.

    \b
    Examples:
      vprobe inspect ckpt.pt
      vprobe inspect hf-hub:timm/resnet18.a1_in1k
    """
    with started("cpu"), redirect_stdout(sys.stderr):
        from vprobe.plans import inspecting

        facts = inspecting.inspect(checkpoint, options.popped_flags(given))
    if as_json:
        click.echo(json.dumps(facts))
        return
    for name, value in facts.items():
        if isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        if value not in (None, []):
            say(f"{name.replace('_', ' '):20}{', '.join(map(str, value)) if isinstance(value, list) else value}")
