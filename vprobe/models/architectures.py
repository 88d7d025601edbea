"""Architectures by name: ours, then timm's, then torchvision's."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.errors import UsageError, unknown
from vprobe.models import cifar
from vprobe.models.networks import Network, mlp, mlp_encoder, nin_encoder
from vprobe.runtime.randomness import seeded

# Encoder, width, depth and |Z|, as in appendices D.3 and D.1.2.
PAPER_NETWORKS = {"nin": (nin_encoder, 192, 2, 128), "mlp": (mlp_encoder, 2048, 3, 1024)}
CIFAR_RESNETS = tuple(f"resnet{layers}" for layers in (8, 14, 20, 32, 44, 56, 110, 1202))
CIFAR_VGGS = tuple(f"cifar_vgg{depth}" for depth in cifar.VGG_STAGES)
OWN = (*PAPER_NETWORKS, *CIFAR_RESNETS, *cifar.WIDE_RESNETS, *CIFAR_VGGS, "cifar_cnn4")


def qualified(name: str) -> list[str]:
    """Every architecture that `name` may mean, as NAME, timm/NAME or torchvision/NAME."""
    if name in OWN:
        return [name]
    from torchvision import models

    library, _, bare = name.rpartition("/")
    in_torchvision = models.list_models(models)
    found = [f"torchvision/{bare}"] if bare in in_torchvision and library in ("", "torchvision") else []
    if found and library:
        return found
    import timm

    if timm.is_model(bare) and library in ("", "timm"):
        found.insert(0, f"timm/{bare}")
    if not found:
        raise UsageError(unknown("architecture", name, {*OWN, *timm.list_models(), *in_torchvision}))
    return found


def pretraining(name: str) -> Any:
    """timm's description of an architecture's pretrained weights."""
    import timm

    library, _, bare = qualified(name)[0].partition("/")
    settings = timm.models.get_pretrained_cfg(bare) if library == "timm" else None
    if settings is None or not settings.has_weights:
        raise UsageError(f"timm has no pretrained weights for {name}. Name some, such as timm/resnet18.a1_in1k.")
    return settings


def build(
    name: str,
    classes: int,
    shape: tuple[int, ...] = (3, 32, 32),
    *,
    z_dim: int | None = None,
    head_width: int = 128,
    head_depth: int = 2,
    stochastic: bool = False,
    z_norm: bool = False,
    **options: Any,
) -> nn.Module:
    """A fresh model. With `z_dim`, any architecture becomes an encoder of that size under the paper's MLP head."""
    name = qualified(name)[0]
    if name in PAPER_NETWORKS:
        z_dim = z_dim or PAPER_NETWORKS[name][3]
    if z_dim is None:
        return _body(name, classes, tuple(shape), options)
    encoder = _body(name, 2 * z_dim if stochastic else z_dim, tuple(shape), options)
    return Network(encoder, mlp([z_dim, *[head_width] * head_depth, classes]), z_dim, stochastic, z_norm)


def starting(seed: int) -> AbstractContextManager[None]:
    """The random state in which a zoo's run builds its model."""
    return seeded("initial weights", seed)


def signature(model: nn.Module) -> Tensor:
    """A few of the weights, from the first layer to the last."""
    weights = torch.cat([weight.detach().flatten().cpu() for weight in model.parameters()])
    return weights[torch.arange(16) * (len(weights) - 1) // 15]


def _body(name: str, outputs: int, shape: tuple[int, ...], options: dict[str, Any]) -> nn.Module:
    if name in PAPER_NETWORKS:
        encoder, width, depth, _ = PAPER_NETWORKS[name]
        return encoder(shape, outputs=outputs, **{"width": width, "depth": depth, "dropout": 0.0, **options})
    if name in CIFAR_RESNETS:
        return cifar.ResNet((int(name.removeprefix("resnet")) // 6,) * 3, outputs, shape[0], **options)
    if name in cifar.WIDE_RESNETS:
        usual = {"width": 64, "projection": True, "bottleneck": name.endswith("50")}
        return cifar.ResNet(cifar.WIDE_RESNETS[name], outputs, shape[0], **{**usual, **options})
    if name in CIFAR_VGGS:
        return cifar.Vgg(cifar.VGG_STAGES[int(name.removeprefix("cifar_vgg"))], outputs, shape[0], **options)
    if name == "cifar_cnn4":
        return cifar.pooled_cnn(outputs, shape, **options)
    library, _, bare = name.partition("/")
    if library == "torchvision":
        from torchvision import models

        options = {key: value for key, value in options.items() if key != "dropout" or value}
        quiet = {"init_weights": False} if bare in ("googlenet", "inception_v3") else {}
        return models.get_model(bare, weights=None, num_classes=outputs, **quiet, **options)
    return _timm_model(bare, outputs, shape, **options)


def _timm_model(name: str, outputs: int, shape: tuple[int, ...], /, dropout: float = 0.0, **options: Any) -> nn.Module:
    import timm

    if dropout:
        options["drop_rate"] = dropout
    settings = timm.models.get_pretrained_cfg(name)
    if settings is not None and settings.fixed_input_size and len(shape) == 3:
        options.setdefault("img_size", tuple(shape[1:]))
    return timm.create_model(name, num_classes=outputs, in_chans=shape[0], **options)
