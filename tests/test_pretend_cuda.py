"""Fake tensors raise on mixed devices, and on any read that would wait for the GPU."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

from vprobe.measures.alterations import alterations
from vprobe.probes.family import Family
from vprobe.probes.information import Features, Probing, probe_losses

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this torch was built without CUDA")


@pytest.mark.parametrize("draws", [0, 2])
@pytest.mark.parametrize(("protocol", "precision"), [("fast", "float32"), ("fast", "bfloat16"), ("paper", "float32")])
def test_probes_are_fitted_and_scored_without_leaving_the_device(protocol, precision, draws):
    targets = torch.randint(3, (4, 300))
    with FakeTensorMode(allow_non_fake_inputs=True):
        noisy = torch.empty(2, draws, 300, 5, device="cuda:0") if draws else None
        features = Features(torch.empty(2, 300, 5, device="cuda:0"), noisy)
        losses = probe_losses(features, targets, 3, Probing(Family((8, 8)), protocol, 2, precision=precision))
    assert (losses.shape, losses.device.type) == ((2, 4, 300), "cuda")


def test_inputs_are_altered_on_the_device():
    with FakeTensorMode(allow_non_fake_inputs=True):
        x = torch.empty(4, 3, 8, 8, device="cuda:0")
        copies = list(alterations(x, [x, x], torch.Generator()))
    assert [copy.device.type for copy in copies] == ["cuda"] * 9
