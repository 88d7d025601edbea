"""Run benchmarks and print their tables as Markdown."""

import platform
from importlib import import_module

import click
import torch

from vprobe.report.markup import markdown
from vprobe.runtime.devices import choose_device
from vprobe.runtime.hardware import has_bfloat16

NAMES = (
    "rank",
    "photographs",
    "forward_share",
    "callback",
    "probes",
    "scaling",
    "gpu",
    "training",
    "correlate",
    "images",
    "measure",
    "waiting",
    "agreement",
    "packages",
    "guesses",
    "stand_ins",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option(
    "--baseline-epochs", default=100, help="Time the slow probe loops for this many epochs, and scale to 100."
)
@click.option("--shared", default="../shared", help="The folder with the public checkpoints and the small zoos.")
def main(names: tuple[str, ...], **options: object) -> None:
    """Run the named benchmarks, or `probes`. Those on real models need --shared and CIFAR-10."""
    device = choose_device()
    hardware = torch.cuda.get_device_name() if device.type == "cuda" else f"{platform.machine()} CPU"
    capability = f"{torch.backends.cpu.get_cpu_capability()}, {'with' if has_bfloat16(device) else 'no'} bfloat16"
    click.echo(f"{hardware} ({capability}), {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    for name in names or ("probes",):
        for table in import_module(f"benchmarks.{name}").run(**options):
            click.echo(markdown(table) + "\n")


if __name__ == "__main__":
    main()
