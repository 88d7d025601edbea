import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn

from vprobe.models.architectures import build
from vprobe.models.classifier import Classifier
from vprobe.models.small_maps import with_small_maps_as_matrices


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(pairs(1, 3), pairs(2, 5), pairs(1, 2), pairs(0, 3), st.sampled_from(["zeros", "replicate"]), st.booleans())
def test_the_matrix_gives_what_the_convolution_gives(size, kernel, stride, padding, mode, bias):
    assume(all(side + 2 * pad >= extent for side, pad, extent in zip(size, padding, kernel, strict=True)))
    torch.manual_seed(0)
    layer, x = nn.Conv2d(3, 5, kernel, stride, padding, bias=bias, padding_mode=mode), torch.randn(4, 3, *size)
    found = with_small_maps_as_matrices(layer)(x)
    torch.testing.assert_close(found, layer.double()(x.double()).float())


@pytest.mark.parametrize("name", ["cifar_vgg11", "torchvision/resnet18"])
def test_networks_that_end_on_small_maps_use_matrices(name):
    torch.manual_seed(0)
    model, x = build(name, 5).eval(), torch.randn(6, 3, 32, 32)
    classifier = Classifier(model, x[:2], fixed_weights=True)
    torch.testing.assert_close(classifier.logits(x, classifier.fastest), model(x), atol=1e-4, rtol=1e-3)
    assert any(getattr(layer, "matrices", None) for layer in classifier.fastest.modules())
    assert not any(hasattr(layer, "matrices") for layer in classifier.folded.modules())
