"""The command `vprobe demo`."""

import json
import shlex
import shutil
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import click

from vprobe.cli import options
from vprobe.cli.display import say
from vprobe.records.record import Record

TRAINING_EXAMPLES = 900
CANDIDATES = """
architecture = "mlp"
depth = 1
z_dim = 32
lr = 3e-3
lr_decay = 3
stop_loss = 0

[sweep]
width = [8, 128]
max_epochs = [3, 10, 40]
"""


@click.command()
@click.option("--out", default="demo-results", show_default=True, type=options.FOLDER, help="The folder to write to.")
@options.device
def demo(out: Path, device: str | None) -> None:
    """Show both of vprobe's jobs on small classifiers of digits.

    It first compares the generalization measures on 24 models. It then chooses among six more without a validation
    set, and checks that choice on a test set. It needs no download.

    \b
    Example:
      vprobe demo
    """
    on_device = ["--device", device] if device else []
    say("1. Measure why models generalize: train 24 models, and see which measures predict their gaps.")
    _show_and_run("zoo", "train", "--grid", "demo", "--out", out, *on_device)
    _show_and_run("correlate", out, "--out", out / "table2.md", "--out", out / "report.html")
    say("\n2. Choose a checkpoint and estimate its accuracy: train six more, and use no validation set.")
    folder, data = out / "checkpoints", out / "digits.npz"
    truth = _train_candidates(folder, data, on_device)
    # These digits are public, so the pages may show them.
    flags = ["--data", data, "--examples", "training", *on_device]
    _show_and_run("rank", folder, *flags, "--out", out / "ranking.html")
    ranked = _output_of("rank", folder, "--data", data, "--json", *on_device)
    best = json.loads(ranked.splitlines()[0])["checkpoint"]
    _show_and_run("assess", best, *flags, "--out", out / "assessment.html")
    say("\nThe truth, from test images that neither command used:")
    say(f"  The chosen checkpoint has an accuracy of {truth[best]:.1%}.")
    say(f"  The best of the six has {max(truth.values()):.1%}, and the worst {min(truth.values()):.1%}.")


def _train_candidates(folder: Path, data: Path, on_device: list[str]) -> dict[str, float]:
    """Train six checkpoints, and return each one's test accuracy by its path."""
    import numpy as np
    from sklearn.datasets import load_digits

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))  # The digits are stored by writer.
    images, labels = (digits.images[order] * 255 / 16).astype(np.uint8), digits.target[order]
    (x_train, x_test), (y_train, y_test) = (np.split(part, [TRAINING_EXAMPLES]) for part in (images, labels))
    np.savez(data, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    folder.mkdir(exist_ok=True)
    truth = {}
    with tempfile.TemporaryDirectory() as runs:
        grid = Path(runs, "candidates.toml")
        grid.write_text(f"data = {json.dumps(str(data), ensure_ascii=False)}{CANDIDATES}", encoding="utf-8")
        _output_of("zoo", "train", "--grid", grid, "--out", runs, "--no-measure", *on_device)
        for file in Path(runs).glob("*/record.json"):
            record = Record.load(file)
            assert record.test is not None
            name = "{width}-units-{max_epochs}-epochs.pt".format(**record.hparams)
            truth[str(shutil.copyfile(file.with_name("checkpoint.pt"), folder / name))] = record.test.accuracy
    return truth


def _show_and_run(*arguments: object) -> None:
    say(f"\n$ vprobe {shlex.join(map(str, arguments))}")
    _run(*arguments)


def _output_of(*arguments: object) -> str:
    with redirect_stdout(StringIO()) as output:
        _run(*arguments)
    return output.getvalue()


def _run(*arguments: object) -> None:
    from vprobe.cli import main

    try:
        main(list(map(str, arguments)), standalone_mode=False)
    except SystemExit as stop:
        if stop.code:
            raise
