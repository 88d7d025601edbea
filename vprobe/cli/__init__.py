"""The command line. A command's file is loaded when it is named, and imports the heavy libraries when it runs."""

import sys
import warnings
from importlib import import_module
from typing import Any

import click

from vprobe import __version__
from vprobe.errors import DISK_FULL, InputError, NotApplicable, UsageError, brief, is_gpu_fault
from vprobe.notes import Caution, handled_notes

# Each command's module, in the order of the help.
_COMMANDS = {
    "demo": "vprobe.cli.demo",
    "measure": "vprobe.cli.measure",
    "zoo": "zoo.cli",
    "correlate": "vprobe.cli.correlate",
    "rank": "vprobe.cli.rank",
    "assess": "vprobe.cli.assess",
    "ask": "vprobe.cli.ask",
    "inspect": "vprobe.cli.inspect",
    "plan": "vprobe.cli.plan",
    "families": "vprobe.cli.families",
    "stand-ins": "vprobe.cli.stand_ins",
}
_AFTER_A_GPU_FAULT = (
    "Nothing is lost: the same command goes on from what is saved. If it fails again, --device cpu shows whether the "
    "model or the machine is to blame."
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return getattr(import_module(_COMMANDS[cmd_name]), cmd_name.replace("-", "_"))

    def invoke(self, ctx: click.Context) -> Any:
        from vprobe.cli.display import warn

        try:
            with handled_notes(lambda note: warn(note.text)):
                warnings.simplefilter("default", Caution)  # They are part of the result, whatever PYTHONWARNINGS says.
                return super().invoke(ctx)
        except KeyboardInterrupt:
            warn("Interrupted. The same command goes on from what is saved.", label="")
            raise SystemExit(130) from None
        except Exception as error:
            if (message := _explanation(error)) is None:
                raise
            warn(message, label="error: ")
            raise SystemExit(2 if isinstance(error, UsageError) else 1) from error


def _explanation(error: Exception) -> str | None:
    """The message for an error that the user can mend, or None for a bug or a closed pipe."""
    if isinstance(error, InputError | NotApplicable):
        return str(error)
    if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
        is_full = error.errno in DISK_FULL
        remedy = "Free some space and run the same command again." if is_full else "Check the path and its permissions."
        return f"{error.filename or 'a file'}: {error.strerror or error}. {remedy}"
    return f"the GPU failed ({brief(error)}). {_AFTER_A_GPU_FAULT}" if is_gpu_fault(error) else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Measure why trained classifiers generalize, and choose among them with few held-out labels or none.

    \b
    See both at work, with no download:
      vprobe demo

    \b
    Measure why models generalize:
      vprobe measure ckpt.pt --data cifar10
      vprobe zoo train --grid jiang-mini
      vprobe correlate results/ --out table2.md

    \b
    Choose a checkpoint, and estimate its accuracy:
      vprobe rank checkpoints/ --data images/
      vprobe assess best.pt --data images/
      vprobe ask checkpoints/ --data images/ --unlabelled new-images/ --out questions.csv
    """
    # A Windows pipe cannot encode τ.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
