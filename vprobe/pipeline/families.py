"""V-minimality of one checkpoint under probes of many sizes."""

from collections.abc import Iterable
from itertools import product

from vprobe.errors import NotApplicable, as_input_error
from vprobe.measures.v_information import minimality_under
from vprobe.pipeline.measurement import Measurement
from vprobe.pipeline.opening import open_one
from vprobe.pipeline.options import MeasureOptions
from vprobe.plans.stating import Flags, PathLike
from vprobe.probes.family import Family
from vprobe.probes.information import Probing
from vprobe.records.estimate import Estimate
from vprobe.runtime.hardware import plain_torch
from vprobe.runtime.progress import track


@plain_torch()
def families(
    path: PathLike,
    data: PathLike | None = None,
    flags: Flags | None = None,
    *,
    depths: Iterable[int] = (1, 2),
    widths: Iterable[int] = (4, 16, 64, 256),
    kept: Iterable[float] = (1.0,),
    quick: bool = False,
    seed: int = 0,
    device: str | None = None,
) -> dict[tuple[int, int, float], Estimate]:
    """Compute V-minimality with probes of several sizes, to find one that learns but does not memorize everything.

    Args:
        path: One checkpoint.
        data: Its training data, as for `resolve`.
        flags: The command line's flags that describe it, as for `resolve`.
        depths: Numbers of hidden layers.
        widths: Numbers of hidden units.
        kept: Shares of the weights that a pruned probe keeps.
        quick: Use a fixed sample of 5,000 examples.
        seed: The seed of every random draw.
        device: Where to compute. By default a GPU, if there is one.

    Returns:
        V-minimality for each depth, width and share.
    """
    options = MeasureOptions(quick=quick, seed=seed, device=device)
    subject = Measurement(open_one(path, data, flags, None, options).load(), options).subject
    sizes, found = list(product(depths, widths, kept)), {}
    with as_input_error(f"{path}: no probe can be fitted", "Check the data and the head.", NotApplicable):
        for depth, width, share in track(sizes, "families", len(sizes)):
            probing = Probing(Family((width,) * depth, kept=share), seed=seed)
            found[depth, width, share] = minimality_under(subject, probing)
    return found
