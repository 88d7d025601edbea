"""The augmentations that come from torchvision: RandAugment, mixup and CutMix."""

import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode, v2

from zoo.spec import RunSpec

# torchvision draws one pair of operations for all that it is given, and a call for each image would outlast the step.
IMAGES_PER_DRAW = 8


def randomly_augmented(images: Tensor, magnitude: int) -> Tensor:
    """RandAugment (Cubuk et al. 2020) on images that are not yet normalized."""
    augment = v2.RandAugment(magnitude=magnitude, interpolation=InterpolationMode.BILINEAR)
    return torch.cat([augment(part) for part in images.split(IMAGES_PER_DRAW)])


def mixed(inputs: Tensor, labels: Tensor, spec: RunSpec, classes: int) -> tuple[Tensor, Tensor]:
    """Inputs after mixup or CutMix, and each class's share in them. With both on, each batch takes one at random."""
    kinds = (v2.MixUp, spec.mixup), (v2.CutMix, spec.cutmix)
    mix = v2.RandomChoice([kind(alpha=alpha, num_classes=classes) for kind, alpha in kinds if alpha])
    # torchvision mixes only what has the axes of images.
    images, shares = mix(inputs if inputs.ndim == 4 else inputs.reshape(len(inputs), 1, 1, -1), labels)
    return images.reshape(inputs.shape), shares
