from types import SimpleNamespace

import pytest
import timm
import torch
from torch import nn
from torchvision import models

from vprobe.models.architectures import build
from vprobe.models.classifier import LAST_PRODUCT, Classifier
from vprobe.models.networks import Dropout


class Wrapped(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.body, self.out, self.finish = nn.Conv2d(3, 2, 3, 8), nn.Linear(32, 5), finish

    def forward(self, x):
        z = self.body(x).relu().view(len(x), -1)
        return self.finish(self.out, z)


CASES = {
    "tuple": (lambda: Wrapped(lambda out, z: (z, out(z))), "out", 32),
    "object": (lambda: Wrapped(lambda out, z: SimpleNamespace(logits=out(z))), "out", 32),
    "dict": (lambda: Wrapped(lambda out, z: {"logits": out(z)}), "out", 32),
    "softmax": (lambda: Wrapped(lambda out, z: out(z).softmax(1)), "out", 32),
    "functional": (lambda: Wrapped(lambda out, z: nn.functional.linear(z, out.weight, out.bias)), LAST_PRODUCT, 32),
    "compiled": (lambda: torch.compile(build("resnet8", 5)), "linear", 64),
    "mlp": (lambda: nn.Sequential(nn.Flatten(), nn.Linear(3072, 9), nn.ReLU(), nn.Linear(9, 5)), "3", 9),
    "nin": (lambda: build("nin", 5, width=4, z_dim=7), "head", 7),
    "gaussian": (lambda: build("mlp", 5, width=4, z_dim=7, stochastic=True, z_norm=True), "head", 7),
    "mobilenet": (lambda: models.mobilenet_v3_small(num_classes=5), "classifier", 576),
    "transformer": (lambda: timm.create_model("test_vit", img_size=32, num_classes=5), "head", 64),
    "efficientnet": (lambda: timm.create_model("test_efficientnet", num_classes=5), "classifier", 256),
}


@pytest.mark.parametrize("case", CASES)
def test_the_head_is_found(case):
    make, head, size = CASES[case]
    torch.manual_seed(0)
    x = torch.randn(4, 3, 32, 32)
    classifier = Classifier(make(), x, classes=5)
    z, logits = classifier.encode(x)
    assert (classifier.head_name, z.shape, logits.shape) == (head, (4, size), (4, 5))
    assert classifier.has_noise == (case == "gaussian")


@pytest.mark.parametrize("name", ["resnet8", "timm/test_efficientnet"])
def test_folding_removes_batch_norm_and_keeps_the_function(name):
    torch.manual_seed(0)
    model, x = build(name, 5), torch.randn(8, 3, 32, 32)
    for _ in range(30):
        model(x)
    classifier = Classifier(model, x)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in classifier.folded.modules())
    torch.testing.assert_close(classifier.logits(x), model.eval()(x), atol=1e-4, rtol=1e-3)


def test_a_single_logit_means_two_classes():
    model, x = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1), nn.Sigmoid()), torch.randn(5, 3)
    torch.testing.assert_close(Classifier(model, x).logits(x).softmax(1)[:, 1:], model(x))


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    out = Dropout(0.3)(torch.ones(101, 7, 13, 13).contiguous(memory_format=torch.channels_last))
    assert (out == 0).float().mean().item() == pytest.approx(0.3, abs=0.005)
    assert out.unique().tolist() == pytest.approx([0, 1 / 0.7], abs=1e-4)


def test_the_gaussian_encoder_starts_narrow_and_averages_twelve_draws():
    model, x, rows = build("mlp", 5, (6,), width=4, z_dim=7, stochastic=True), torch.randn(3, 6), []
    torch.testing.assert_close(model.encode(x)[1], nn.functional.softplus(model.encoder(x)[:, 7:] - 5))
    model.head.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    model(x), model.eval()(x)
    assert rows == [3, 36]
