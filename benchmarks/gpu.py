"""One repeat of V-minimality for 562 representations of 50,000 × 128. The target is 60 s on one H100."""

from collections.abc import Iterator

import torch

import vprobe
from benchmarks.meters import features, metered
from vprobe.runtime.table import Table

MODELS = 562


def run(**_: object) -> Iterator[Table]:
    title, header = "562 representations of 50,000 × 128", ["seconds", "peak MB", "mean nats found", "precision"]
    if not torch.cuda.is_available():
        yield Table(title, header, [], ["Not run: there is no GPU."])
        return
    labels = features(50_000, 128)[1]
    representations = [features(50_000, 128, seed=seed)[0] for seed in range(MODELS)]
    vprobe.v_minimality(representations[0], labels, repeats=1)
    found = metered(lambda: vprobe.v_minimality_many(representations, labels, repeats=1))
    nats = sum(estimate.value for estimate in found.result) / MODELS
    yield Table(
        title,
        header,
        [[f"{found.seconds:.1f}", f"{found.megabytes:.0f}", f"{nats:.3f}", found.result[0].details["precision"]]],
    )
