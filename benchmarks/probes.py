"""One V-minimality estimate (four probes on 50,000 examples) by five methods."""

import warnings
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import vprobe
from benchmarks.meters import features, metered, multiply_rate
from vprobe.probes.nuisances import class_means, surprise
from vprobe.probes.optimizer import ITERATIONS
from vprobe.probes.schedule import Schedule
from vprobe.runtime.hardware import choose_device, has_bfloat16
from vprobe.runtime.table import Table

EXAMPLES, DIGITS = 50_000, 4


def textbook(z: Tensor, target: Tensor, epochs: int, loader: bool) -> Tensor:
    probe = nn.Sequential(
        nn.Linear(z.shape[1], 128), nn.LeakyReLU(), nn.Linear(128, 128), nn.LeakyReLU(), nn.Linear(128, 10)
    )
    optimizer = torch.optim.Adam(probe.to(z.device).parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.01 ** (1 / 100))
    batches = DataLoader(TensorDataset(z.cpu(), target.cpu()), batch_size=256, shuffle=True)
    for _ in range(epochs):
        indexed = ((z[rows], target[rows]) for rows in torch.randperm(len(z), device=z.device).split(256))
        for x, y in batches if loader else indexed:
            optimizer.zero_grad()
            functional.cross_entropy(probe(x.to(z.device)), y.to(z.device)).backward()
            optimizer.step()
        schedule.step()
    return functional.cross_entropy(probe(z), target, reduction="none").detach().cpu()


def scikit_learn(z: Tensor, target: Tensor, epochs: int) -> Tensor:
    from sklearn.neural_network import MLPClassifier

    probe = MLPClassifier((128, 128), alpha=0, batch_size=256, max_iter=epochs, n_iter_no_change=epochs, random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        chances = probe.fit(z.cpu().numpy(), target.cpu().numpy()).predict_proba(z.cpu().numpy())
    return functional.nll_loss(torch.from_numpy(chances).clamp_min(1e-30).log(), target.cpu(), reduction="none")


def one_at_a_time(fit: Any, z: Tensor, labels: Tensor, epochs: int) -> float:
    targets = vprobe.nuisances(labels, shuffle=True).T
    losses = torch.stack([fit(z, target.to(z.device), epochs) for target in targets])
    return float(class_means(surprise(targets, labels.cpu()) - losses, labels.cpu()).clamp_min(0).mean())


def epoch_flops(size: int) -> int:
    """Forward, and backward to the weights and to every layer's input but the first."""
    products = [inputs * outputs for inputs, outputs in pairwise([size, 128, 128, 10])]
    return 2 * (3 * sum(products) - products[0]) * EXAMPLES * DIGITS


def run(baseline_epochs: int, **_: object) -> Iterator[Table]:
    device = choose_device()
    rate = multiply_rate(torch.float32)
    half = f"{multiply_rate(torch.bfloat16) / 1e9:.0f} GFLOP/s" if has_bfloat16(device) else "not in this hardware"
    loops = {
        "textbook loop, DataLoader": partial(textbook, loader=True),
        "textbook loop, indexing": partial(textbook, loader=False),
        "scikit-learn MLPClassifier": scikit_learn,
    }
    ours: dict[str, dict[str, Any]] = {
        "vprobe, paper's protocol": {"protocol": "paper"},
        "vprobe, float32": {"precision": "float32"},
    }
    ours |= {"vprobe, bfloat16": {"precision": "bfloat16"}} if has_bfloat16(device) else {}
    for size in (64, 512):
        z, labels = features(EXAMPLES, size)
        torch.manual_seed(0)
        for fit in loops.values():
            one_at_a_time(fit, z[:1000], labels[:1000], 1)
        results = []
        for name, fit in loops.items():
            found = metered(partial(one_at_a_time, fit, z, labels, baseline_epochs))
            information = f"{found.result:.3f}" if baseline_epochs == 100 else "not run to the end"
            results.append(
                (name, found.seconds * 100 / baseline_epochs, 100 * epoch_flops(size), found.megabytes, information)
            )
        for name, options in ours.items():
            found = metered(partial(vprobe.v_minimality, z, labels, repeats=1, **options))
            flops = Schedule.of(options.get("protocol", "fast"), EXAMPLES).epochs * epoch_flops(size)
            results.append((name, found.seconds, flops, found.megabytes, f"{found.result.value:.3f}"))
        rows = [
            [
                name,
                f"{seconds:.1f}",
                f"{results[0][1] / seconds:.1f}",
                f"{flops / seconds / rate:.0%}",
                f"{memory:.0f}",
                nats,
            ]
            for name, seconds, flops, memory, nats in results
        ]
        schedule = Schedule.of("fast", EXAMPLES)
        muon = sum(2 * ITERATIONS * min(n, 128) ** 2 * (2 * max(n, 128) + min(n, 128)) for n in (size, 128))
        extra = muon * DIGITS * schedule.steps_per_epoch(EXAMPLES) / epoch_flops(size)
        notes = [
            f"The machine multiplies at {rate / 1e9:.0f} GFLOP/s in float32; bfloat16: {half}. The share counts the "
            f"probes' own products over the whole call. In the fast protocol, Muon's products add {extra:.0%} to them."
        ]
        if baseline_epochs != 100:
            notes.append(
                f"The first three rows were timed for {baseline_epochs} epochs of each probe and scaled to 100."
            )
        header = ["method", "seconds", "speed-up", "share of float32 rate", "peak MB", "nats found"]
        yield Table(f"Four probes on 50,000 examples, |Z| = {size}", header, rows, notes)
