import pytest
import torch
from torch.nn import functional

from tests.made import blobs, small_mlp
from vprobe.data.objects import as_data
from vprobe.inputs.base import Preparation
from vprobe.measures.draws import Draws, Sample
from vprobe.measures.subject import Subject
from vprobe.models.torch_model import TorchModel


def test_thinning_keeps_the_mean_and_adds_little_variance():
    generator = torch.Generator().manual_seed(0)
    sizes, factors = torch.rand(128, generator=generator) ** 12, 0.5 + torch.rand(128, generator=generator)
    # Vectors at right angles: the estimate's entry i is example i's share of it.
    whole, found = factors * sizes / 128, torch.zeros(2000, 128)
    sample = Sample(torch.arange(128), factors)
    for estimate in found:
        kept = sample.thinned(sample.chances(losses=-torch.log1p(-sizes)), generator)
        estimate.index_add_(0, kept.positions, kept.factors * sizes[kept.positions] / len(kept))
    assert len(kept) <= 40
    assert (found.mean(0) - whole).norm() < 0.02 * whole.norm()
    assert found.var(0).sum() < 0.25 * whole.square().sum()


@pytest.mark.parametrize("few", [0, 1.1], ids=["whole", "thinned"])
def test_sampled_gradients_and_rises_average_to_those_of_the_whole_set(monkeypatch, few):
    monkeypatch.setattr("vprobe.measures.draws.FEW", few)
    model, (x, y) = small_mlp(), blobs(600)
    subject = Subject(
        TorchModel(model, Preparation(), train := as_data((x, y)).train, torch.device("cpu")),
        train,
        torch.device("cpu"),
    )
    subject.classifier.batch_size = 20
    function, generator = subject.function(), torch.Generator().manual_seed(0)
    function.move(0.3 * torch.randn(len(function.weights), generator=generator))
    loss, draws = functional.cross_entropy(function.logits(x), y), Draws(subject, generator)
    expected = function.gradient(loss)
    gradients, rises = zip(*(draws.gradient_and_rise(function, 128) for _ in range(200)), strict=True)
    assert (torch.stack(gradients).mean(0) - expected).norm() < 0.05 * expected.norm()
    assert sum(rises) / 200 == pytest.approx(loss.item() - subject.fit().loss, rel=0.05)
    torch.testing.assert_close(draws.gradient_and_rise(function, 600)[0], expected)


def test_a_loss_that_was_rounded_to_zero_keeps_its_chance():
    margins = torch.tensor([15.0] * 4 + [17.5] * 124)
    losses = functional.cross_entropy(torch.stack([margins, 0 * margins], 1), torch.zeros(128).long(), reduction="none")
    assert losses[-1] == 0 and Sample(torch.arange(128), torch.ones(128)).chances(losses).min() > 0.1
