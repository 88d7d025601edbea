"""A small ResNet with its images, as files."""

from pathlib import Path

import pytest
from PIL import Image
from torch import nn

from tests.made import pictures, small_resnet

IMAGES, LABELS = pictures()
HALF = "--normalize", "half"


def weights(prefix=""):
    return {prefix + name: value for name, value in small_resnet().state_dict().items()}


def loss_of(model=None, x=IMAGES / 127.5 - 1, y=LABELS):
    return pytest.approx(nn.functional.cross_entropy((model or small_resnet())(x), y).item(), rel=2e-3)


def save_images(root, names, images=IMAGES, labels=LABELS, **how):
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder := Path(root, "train", names[label])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(folder / f"{row}.png", **how)
    return root
