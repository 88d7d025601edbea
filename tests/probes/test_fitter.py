import pytest
import torch
from torch import nn

from tests.made import blobs
from vprobe.notes import Caution
from vprobe.probes.family import Family
from vprobe.probes.fitter import Fitter, checked_replay
from vprobe.probes.optimizer import orthogonalized
from vprobe.probes.schedule import Schedule
from vprobe.probes.stack import Stack

CPU = torch.device("cpu")


def make_fitter(protocol, hidden, weights=None):
    generator = torch.Generator().manual_seed(0)
    features = torch.stack([blobs(50, 5, seed=seed)[0] for seed in (0, 1)]).double()
    stack = Stack(Family(hidden), 5, 3, 2, 3, generator, CPU, torch.float64)
    targets = torch.randint(3, (3, 50), generator=generator)
    return Fitter(stack, features[:, None], targets, Schedule(protocol, 4, 16, 0.01), weights)


def twin_of(stack, index):
    return stack.module(index, torch.zeros(5).double(), torch.ones(5).double())


def muon_by_svd(matrix):
    """The iteration acts on each singular value alone."""
    u, s, vt = torch.linalg.svd(matrix / matrix.norm(), full_matrices=False)
    for _ in range(4):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    return u * s @ vt


@pytest.mark.parametrize("hidden", [(), (7,), (7, 4)])
@pytest.mark.parametrize("protocol", ["paper", "fast"])
def test_each_probe_follows_a_plain_float64_loop_step_by_step(protocol, hidden):
    shares = torch.linspace(-0.2, 1, 50).double()
    fitter = make_fitter(protocol, hidden, shares)
    twins = [twin_of(fitter.stack, index) for index in range(6)]
    matrices = [layer.weight for twin in twins for layer in twin[:-1:2]] if protocol == "fast" else []
    momenta = {weight: torch.zeros_like(weight) for weight in matrices}
    adam = torch.optim.Adam([weight for twin in twins for weight in twin.parameters() if weight not in momenta])
    batches = [
        rows for order in fitter.schedule.orders(50, torch.Generator().manual_seed(1)) for rows in order.split(16)
    ]
    for step, rows in enumerate(batches):
        fitter.step(rows)
        rate = 0.01 * (0.01 ** (step // 4 / 4) if protocol == "paper" else min((step + 1) / 0.8, (16 - step) / 15.2))
        adam.param_groups[0]["lr"] = rate
        for index, twin in enumerate(twins):
            twin.zero_grad()
            logits = twin(fitter.features[index // 3, rows])
            losses = nn.functional.cross_entropy(logits, fitter.targets[index % 3, rows], reduction="none")
            (losses * shares[rows]).mean().backward()
        adam.step()
        for weight in matrices:
            momenta[weight] = 0.9 * momenta[weight] + 0.1 * weight.grad
            weight.data -= (
                rate * 0.2 * max(weight.shape) ** 0.5 * muon_by_svd(0.9 * momenta[weight] + 0.1 * weight.grad)
            )
        for index, twin in enumerate(twins):
            torch.testing.assert_close(twin_of(fitter.stack, index).state_dict(), twin.state_dict(), atol=1e-9, rtol=0)


def test_orthogonalizing_levels_the_singular_values():
    matrix = torch.randn(1, 20, 8, generator=torch.Generator().manual_seed(0))
    assert (torch.linalg.svdvals(orthogonalized(matrix)) - 1).abs().max() < 0.35


def test_the_papers_schedule_is_the_papers():
    assert Schedule.of("paper", 50_000) == Schedule("paper", 100, 256, 0.01)


def refuse(step):
    raise RuntimeError("capture is not possible")


@pytest.mark.parametrize(
    ("capture", "kept"), [(lambda step: step, True), (lambda step: lambda: None, False), (refuse, False)]
)
def test_a_captured_step_is_used_only_if_it_matches_the_plain_one(capture, kept, recwarn):
    fitter = make_fitter("fast", (7,))
    before = [tensor.clone() for tensor in fitter.optimizer.state]
    replay = checked_replay(lambda: fitter._step(fitter.rows), fitter.optimizer, capture)
    assert (replay is not None) == kept
    assert [warning.category for warning in recwarn] == ([] if kept else [Caution])
    torch.testing.assert_close(fitter.optimizer.state, before)


def test_pruned_families_are_nested_and_stay_pruned():
    masks = []
    for kept in (0.5, 0.125):
        generator = torch.Generator().manual_seed(0)
        stack = Stack(Family((16, 16), kept=kept), 8, 4, 1, 2, generator, torch.device("cpu"), torch.float32)
        x, targets = torch.randn(1, 1, 64, 8, generator=generator), torch.randint(4, (2, 64), generator=generator)
        before = stack.losses(x[0], targets).mean()
        Fitter(stack, x, targets, Schedule.of("fast", 64, None)).fit(generator)
        masks.append(torch.cat([weight.flatten() != 0 for weight in stack.values.weights]))
        assert masks[-1].float().mean() == kept and stack.losses(x[0], targets).mean() < before
    assert not (masks[1] & ~masks[0]).any()
