"""Whether the fast protocol, in float32 and in bfloat16, agrees with the paper's schedule. Nothing is timed."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import kendalltau
from torch.utils._python_dispatch import TorchDispatchMode

import vprobe
from benchmarks.meters import on_cifar
from vprobe.measures.subject import Subject
from vprobe.runtime.hardware import has_bfloat16
from vprobe.text_table import Table

VARIANTS: dict[str, dict[str, Any]] = {
    "float32": {"precision": "float32"},
    "float32, another seed": {"precision": "float32", "seed": 1},
    "bfloat16": {"precision": "bfloat16"},
    "paper's schedule": {"protocol": "paper"},
    "paper's, another seed": {"protocol": "paper", "seed": 1},
    "paper's on standardized features": {"protocol": "paper"},
}


class Emulated(TorchDispatchMode):
    """bfloat16 products as hardware does them, summed in float32 and then rounded, at float32's speed."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if operation.overloadpacket in (torch.ops.aten.bmm, torch.ops.aten.baddbmm) and args[0].dtype == torch.bfloat16:
            out = kwargs.pop("out", None)
            result = operation.overloadpacket(*(part.float() for part in args), **kwargs).bfloat16()
            return result if out is None else out.copy_(result)
        return operation(*args, **kwargs)


def values(subject: Subject, names: list[str], **shared: Any) -> list[float]:
    found = []
    for name in names:
        z = subject.features
        if "standardized" in name:
            z = (z - z.mean(0)) / z.std(0).clamp_min(1e-6)
        with Emulated() if name == "bfloat16" and not has_bfloat16(subject.device) else nullcontext():
            found.append(vprobe.v_minimality(z, subject.labels, **shared, **VARIANTS[name]).value or 0.0)
    return found


def run(shared: str, **_: object) -> Iterator[Table]:
    rows, names = [], list(VARIANTS)
    for zoo, network in (("vgg-zoo", "Vgg"), ("nin-zoo", "Nin")):
        model = f"{shared}/{zoo}/nets.py:{network}"
        flags = {"model": model, "train_size": 2000, "normalize": "cifar10", "input_size": 32}
        subjects = (on_cifar(path, **flags).subject for path in sorted(Path(shared, zoo).glob("*.pt")))
        found = np.array([values(s, names, width=8, repeats=1) for s in subjects if s.fit().loss < 0.03]).T
        for first, second in ((0, 1), (0, 2), (0, 3), (3, 4), (0, 5), (3, 5)):
            a, b = found[first], found[second]
            cells = [
                f"{a.mean():.3f}, {b.mean():.3f}",
                f"{np.abs(a - b).mean():.4f}",
                f"{kendalltau(a, b)[0]:.2f}",
                str((a >= b).sum()),
            ]
            rows.append([f"{zoo} ({len(a)})", f"{names[first]} against {names[second]}", *cells])
    header = ["zoo (models)", "pair", "mean nats", "mean absolute difference", "τ", "models where the first finds more"]
    notes = ["Where the hardware lacks bfloat16, its products are emulated."]
    yield Table("Small zoos: noiseless features, 8 units wide, one repeat", header, rows, notes)
    rows = []
    for path in sorted(Path(shared, "checkpoints").glob("*.th")):
        subject = on_cifar(path, normalize="imagenet").subject
        rows.append([path.name, *(f"{value:.4f}" for value in values(subject, names[:4], repeats=1))])
    yield Table("Public ResNets on all of CIFAR-10: nats found by V, one repeat", ["checkpoint", *names[:4]], rows)
