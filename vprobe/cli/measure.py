"""vprobe measure."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vprobe.cli import options
from vprobe.cli.display import print_record, print_warnings, say, warn
from vprobe.errors import InputError, UsageError, brief
from vprobe.records import Record
from vprobe.runtime.progress import showing, track

if TYPE_CHECKING:
    from vprobe.batch import Request


@click.command()
@click.argument("checkpoints", nargs=-1, metavar="CKPT...")
@options.data
@options.model
@click.option("--measures", metavar="A,B|all", help="[default: v_minimality, the four baselines and gap_score]")
@click.option("--set", "assignments", multiple=True, metavar="MEASURE.KEY=VALUE", help="Change a measure's setting.")
@click.option("--probe-width", type=options.POSITIVE, help="Hidden units of the family V. [default: 128]")
@click.option("--probe-depth", type=click.IntRange(min=0), help="Hidden layers of the family V. [default: 2]")
@click.option("--protocol", type=click.Choice(["fast", "paper"]), help="How probes are fitted. [default: fast]")
@click.option("--worst-case", is_flag=True, help="Also fit an ordinary and a worst-case head. Needs test data.")
@click.option("--scores", is_flag=True, help="Save per-example scores, and a picture of the top examples.")
@options.computing
@options.as_json
def measure(checkpoints: tuple[str, ...], as_json: bool, workers: int, ray: str | None, **given: Any) -> None:
    """Measure checkpoints on their training data, and write a record for each.

    CKPT is a file, a folder of them, hf-hub:NAME, or an .npz of stored embeddings and labels.

    \b
    Examples:
      vprobe measure ckpt.pt --data cifar10
      vprobe measure runs/ --data images/ --model nets.py:Net --quick
      vprobe measure ckpt.pt --data cifar10 --measures all --set v_minimality.repeats=5
      vprobe measure embeddings.npz
    """
    options.check_exclusive(given)
    if not checkpoints and not given["data"]:
        raise click.UsageError("give a checkpoint, such as: vprobe measure ckpt.pt --data cifar10")
    from vprobe.batch import forget_data
    from vprobe.measures.registry import FAILED
    from vprobe.runtime.parallel import Pool

    forget_data()
    request = _request(given)
    jobs, problems = _jobs(checkpoints, request)
    for problem in problems:
        warn(problem, label="error: ")
    with showing():
        for (source, _), result in track(Pool(workers, ray, request.device).run(_work, jobs), "checkpoints", len(jobs)):
            if isinstance(result, UsageError) and len(jobs) == 1:
                raise result
            if not isinstance(result, tuple):
                problems.append(str(result) if isinstance(result, InputError) else f"{source}: {result}.")
                warn(problems[-1], label="error: ")
                continue
            record, path = result
            if as_json:
                click.echo(record.to_json())
            else:
                print_record(record)
                say(f"Record: {path}\n")
            print_warnings(record)
            for name, estimate in record.measures.items():
                if (estimate.reason or "").startswith(FAILED):
                    problems.append(f"{source}: {name} {estimate.reason}")
                    warn(problems[-1], label="error: ")
    raise SystemExit(1 if problems else 0)


def _request(given: dict[str, Any]) -> "Request":
    """Check all that can be checked before any file is read."""
    from vprobe.batch import Request
    from vprobe.data.preprocess import parse_normalization
    from vprobe.measures.registry import requested
    from vprobe.models.architectures import qualified
    from vprobe.runtime.hardware import choose_device
    from vprobe.runtime.usercode import import_file, load_callable
    from vprobe.training.heads import WORST_CASE

    with redirect_stdout(sys.stderr):
        for plugin in given["plugins"]:
            import_file(plugin)
        for name, check in (("normalize", parse_normalization), ("arch", qualified), ("model", load_callable)):
            if given[name] is not None:
                check(given[name])
    choose_device(given["device"])
    if given["measures"] is None and given["plugins"]:
        own = [entry.name for entry in requested("all") if entry.function.__module__.startswith("_vprobe_user")]
        given["measures"] = ["default", *own]
    settings: dict[str, dict[str, Any]] = {}
    family = {"width": given.pop("probe_width"), "depth": given.pop("probe_depth"), "protocol": given.pop("protocol")}
    for entry in requested(given["measures"]):
        for key, value in family.items():
            fixed = key == "width" and entry.name.endswith(("_minus", "_plus"))
            if value is not None and entry.name.startswith("v_") and key in entry.defaults and not fixed:
                settings.setdefault(entry.name, {})[key] = value
    for assignment in given.pop("assignments"):
        target, equals, text = assignment.partition("=")
        name, _, key = target.partition(".")
        if not (equals and key):
            raise UsageError(f"--set {assignment}: give MEASURE.KEY=VALUE, such as v_minimality.width=16.")
        try:
            settings.setdefault(name, {})[key] = json.loads(text)
        except ValueError:
            settings.setdefault(name, {})[key] = text
    chosen = {entry.name for entry in requested(given["measures"], settings)}
    if unused := settings.keys() - chosen:
        raise UsageError(f"--set names {min(unused)}, which is not being measured. Add it to --measures.")
    return Request(settings=settings, heads=WORST_CASE if given.pop("worst_case") else {}, **given)  # type: ignore[arg-type]


def _jobs(checkpoints: tuple[str, ...], request: "Request") -> tuple[list[tuple[str | None, "Request"]], list[str]]:
    from dataclasses import replace

    from vprobe.batch import check_data
    from vprobe.checkpoints.contents import checkpoints_in

    jobs: list[tuple[str | None, Request]] = [] if checkpoints else [(None, request)]
    problems = []
    for given in dict.fromkeys(checkpoints):
        try:
            if given.lower().endswith(".npz") and request.data is None:
                jobs.append((None, replace(request, data=given)))
            else:
                jobs += [(source, request) for source in checkpoints_in(given)]
        except InputError as error:
            problems.append(str(error))
    if request.data is not None and len(jobs) > 1:
        with redirect_stdout(sys.stderr):
            check_data(request)
    return jobs, problems


def _work(job: tuple[str | None, "Request"]) -> tuple[Record, Path] | InputError:
    from vprobe.batch import NoData, measure_file

    try:
        # A user's model or data code may print, and standard output is for results.
        with redirect_stdout(sys.stderr):
            return measure_file(*job)
    except NoData as error:
        return error
    except (UsageError, OSError):
        raise
    except InputError as error:
        return InputError(str(error))
    except Exception as error:
        return InputError(f"{job[0]}: it cannot be measured ({brief(error)}). Look at it with `vprobe inspect`.")
