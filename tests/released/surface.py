"""What a program can see of vprobe: flags, arguments, attributes and JSON keys, as one set of names."""

import inspect
import json
import shutil
from pathlib import Path

import click
import torch

import vprobe
from vprobe.cli import main

SAMPLES = Path(__file__).parents[1] / "samples"


def surface(cli):
    """Run in an empty folder. `cli` runs a command and returns its result."""
    return {*flags(main, "vprobe"), *python_names(), *json_keys(cli)}


def flags(command, prefix):
    yield from (f"{prefix} {flag}" for parameter in command.params for flag in parameter.opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from flags(command.get_command(context, name), f"{prefix} {name}")


def python_names():
    for name in vprobe.__all__:
        yield f"vprobe.{name}"
        if name not in ("InputError", "NotApplicable"):
            yield from arguments(getattr(vprobe, name), f"vprobe.{name}")
    yield from (f"measure {name}" for name in vprobe.available_measures())
    subjects = []
    vprobe.register_measure("spy")(lambda subject: subjects.append(subject) or 0)
    record = vprobe.measure(torch.nn.Linear(2, 2), (torch.eye(2), [0, 1]), measures="spy")
    correlation = vprobe.correlate(SAMPLES / "results-1/records")
    returned = {
        "Record": record,
        "CheckpointInfo": record.checkpoint,
        "DataInfo": record.data,
        "Fit": record.train,
        "Estimate": record.measures["spy"],
        "Subject": subjects[0],
        "Correlation": correlation,
        "Analysis": correlation.overall,
        "Predictor": correlation.overall.measures[0],
        "Ranked": vprobe.rank(SAMPLES / "results-1/records")[0],
    }
    for kind, value in returned.items():
        yield from (f"{kind}.{name}" for name in dir(value) if not name.startswith("_"))
    for name in ("batches", "model", "sample", "draws"):
        yield from arguments(getattr(subjects[0], name), f"Subject.{name}")
    yield from (f"Correlation.table[{column}]" for column in correlation.table)


def arguments(function, prefix):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.KEYWORD_ONLY:
            yield f"{prefix}({parameter.name})"
        elif parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{prefix}({place}: {parameter.name})"


def json_keys(cli):
    shutil.copytree(SAMPLES / "zoo-1", "zoo")
    [checkpoint], train = Path("zoo").glob("*/checkpoint.pt"), ("zoo", "train", "--grid", "zoo/grid.toml")
    cli("correlate", SAMPLES / "results-1/records", "--by", "architecture", "--out", "report.json")
    printed = {
        "inspect": cli("inspect", checkpoint, "--json").stdout,
        "measure": cli("measure", checkpoint, "--measures", "all", "--worst-case", "--json").stdout,
        "rank": cli("rank", "results", "--json").stdout,
        "dry run": cli(*train, "--dry-run", "--json").stdout,
        "train": cli(*train, "--out", "zoo", "--json", status=1).stdout,
        "status": cli("zoo", "status", "zoo", "--json").stdout,
        "correlate": json.dumps(json.loads(Path("report.json").read_text())),
    }
    for command, text in printed.items():
        yield from keys_in(json.loads(text.splitlines()[0]), f"{command} JSON ")


def keys_in(content, prefix):
    """Keys that depend on a value, such as the reasons for undefined statistics, are left out."""
    for key, value in content.items() if isinstance(content, dict) else ():
        if key not in ("control", "reason", "warnings"):
            yield prefix + key
        if key not in ("groups", "reasons") and (not prefix.endswith("correlate JSON measures.") or key == "entropy"):
            yield from keys_in(value, f"{prefix}{key}.")
