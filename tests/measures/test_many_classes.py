"""Memory does not grow as examples × classes."""

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import vprobe
from tests.made import blobs
from vprobe.data.objects import as_data
from vprobe.inputs.base import Preparation
from vprobe.measures.subject import Subject
from vprobe.models.torch_model import TorchModel

EXAMPLES, CLASSES = 3300, 1100


class LargestOverClasses(TorchFunctionMode):
    """The size of the largest tensor that has an axis of classes."""

    size = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and CLASSES in result.shape:
            self.size = max(self.size, result.numel())
        return result


@pytest.fixture
def model(monkeypatch):
    for module in ("subject", "gap_score"):
        monkeypatch.setattr(f"vprobe.measures.{module}.MOST_LOGITS", 500 * CLASSES)
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.Linear(8, CLASSES))


def test_no_measure_holds_all_logits(model):
    x, y = blobs(EXAMPLES, classes=CLASSES)
    names = "entropy,gap_score,v_information_lost,gradient_variance,v_minimality"
    settings = {"v_minimality": {"width": 8, "epochs": 2}, "gradient_variance": {"examples": 32}}
    settings |= {name: {"examples": 2000} for name in ("gap_score", "v_information_lost")}
    with LargestOverClasses() as largest:
        record = vprobe.measure(model, (x, y), None, names, settings=settings)
    assert largest.size < EXAMPLES * CLASSES / 3
    assert all(estimate.status == "measured" for estimate in record.measures.values())
    logits = model(x).detach().double()
    assert record.train.loss == pytest.approx(nn.functional.cross_entropy(logits, y).item())
    entropy = torch.distributions.Categorical(logits=logits).entropy().mean()
    assert record.measures["entropy"].value == pytest.approx(entropy.item())


def test_a_plugin_can_still_have_them(model):
    x, y = blobs(EXAMPLES, classes=CLASSES)
    subject = Subject(
        TorchModel(model, Preparation(), train := as_data((x, y)).train, torch.device("cpu")),
        train,
        torch.device("cpu"),
    )
    torch.testing.assert_close(subject.logits, model(x))
    assert torch.equal(subject.predictions, subject.logits.argmax(1))
