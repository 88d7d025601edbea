"""A run's training set, held on the device if it fits, so that a batch is one gather; and its augmentations."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms import InterpolationMode, v2

from vprobe.data.examples import Data, Examples
from vprobe.data.named import NAMED
from vprobe.data.reader import DataReader
from vprobe.errors import InputError
from vprobe.inputs.base import Preparation
from vprobe.inputs.preprocess import Preprocess, Statistics, parse_normalization
from vprobe.models.architectures import pretraining
from vprobe.runtime.hardware import free_bytes
from zoo.spec import RunSpec

# torchvision draws one pair of operations for all that it is given, and a call for each image would outlast the step.
IMAGES_PER_DRAW = 8
MOST_OF_FREE_MEMORY = 0.4


def raw_data(spec: RunSpec, reader: DataReader) -> Data:
    """The run's data, cut and relabelled as its settings say."""
    data = reader.read(spec.data, spec.train_size, None, spec.label_noise or None)
    Preparation().applied_to(data.train.inputs.take(torch.arange(1)))  # It refuses words, dates and IDs.
    return data


def preprocess_for(spec: RunSpec, data: Data) -> Preprocess | None:
    """How the run resizes and normalizes raw images. It is None for other inputs, which are used as they are."""
    channels = data.train.inputs.channels()
    if channels is None:
        return None
    reshaping = Preprocess(size=spec.input_size, channels=3 if spec.pretrained else channels)
    return reshaping.normalized(_normalization(spec))


def _normalization(spec: RunSpec) -> Statistics:
    if spec.pretrained and not spec.normalize:
        settings = pretraining(spec.architecture)
        return settings.mean, settings.std
    return parse_normalization(spec.normalize or (NAMED[spec.data].normalization if spec.data in NAMED else "half"))


class Feed:
    """A run's training batches. Images are held as channels-last bytes; crops pad an eighth of the side with black."""

    def __init__(self, train: Examples, preprocess: Preprocess | None, spec: RunSpec, device: torch.device) -> None:
        tensors = Preparation(preprocess or Preprocess()).applied_to(train.inputs)
        stored = torch.cat([batch.values for batch in tensors.stored(torch.arange(len(train)).split(1024))])
        self.device = device
        self.shape = tuple(stored.shape[1:])
        self.labels = train.labels.to(device)
        self.images = stored.ndim == 4
        self.augmentation, self.randaugment = spec.augmentation, spec.randaugment
        for_images = {"augmentation", "randaugment", "cutmix"} & spec.non_defaults().keys()
        if for_images and not self.images:
            raise InputError(f"{min(for_images)} needs images, and the inputs have shape {self.shape}. Remove it.")
        if spec.randaugment and preprocess is None:
            raise InputError("randaugment needs images that are not normalized yet. Give them as bytes, or remove it.")
        self.margin = max(1, min(self.shape[1:]) // 8) if "crop" in spec.augmentation else 0
        self.affine = None
        if preprocess is not None:
            mean = torch.tensor(preprocess.mean, device=device).view(-1, 1, 1)
            std = torch.tensor(preprocess.std, device=device).view(-1, 1, 1)
            self.affine = 1 / (std * (255 if stored.dtype == torch.uint8 else 1)), mean / std
        if self.images:
            stored = functional.pad(stored, (self.margin,) * 4).permute(0, 2, 3, 1)
        has_room = device.type == "cpu" or stored.nbytes <= MOST_OF_FREE_MEMORY * free_bytes(device)
        self.stored = stored.contiguous().to(device if has_room else "cpu")

    def __len__(self) -> int:
        return len(self.labels)

    def epoch(self, batch_size: int, shuffle: bool = True) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield each batch's inputs, labels and example numbers. Without `shuffle` there is no augmentation either."""
        count = len(self)
        order = (torch.randperm if shuffle else torch.arange)(count, device=self.labels.device)
        # BatchNorm cannot train on one example, so a last batch of one joins the batch before it.
        for rows in order.tensor_split(list(range(batch_size, count - 1, batch_size))):
            yield self._inputs(rows.to(self.stored.device), shuffle), self.labels[rows], rows

    def _inputs(self, rows: Tensor, augment: bool) -> Tensor:
        if not self.images:
            return self.stored.index_select(0, rows).to(self.device).float()
        if augment and self.augmentation != "none":
            batch = self._augmented(rows)
        else:
            _, height, width = self.shape
            batch = self.stored.index_select(0, rows)[:, self.margin :, self.margin :][:, :height, :width]
        batch = batch.to(self.device).permute(0, 3, 1, 2)
        if augment and self.randaugment:
            transform = v2.RandAugment(magnitude=self.randaugment, interpolation=InterpolationMode.BILINEAR)
            batch = torch.cat([transform(part) for part in batch.split(IMAGES_PER_DRAW)])
        return batch.float() if self.affine is None else batch.float().mul_(self.affine[0]).sub_(self.affine[1])

    def _augmented(self, rows: Tensor) -> Tensor:
        channels, height, width = self.shape
        device = rows.device
        # Drawn on the training device, so that a seed's weights do not depend on where the images found room.
        top, left = torch.randint(2 * self.margin + 1, (2, len(rows), 1), device=self.device).to(device)
        down, across = top + torch.arange(height, device=device), left + torch.arange(width, device=device)
        if "flip" in self.augmentation:
            across = torch.where(torch.rand(len(rows), 1, device=self.device).to(device) < 0.5, across.flip(1), across)
        lines = rows[:, None] * self.stored.shape[1] + down
        pixels = lines[:, :, None] * self.stored.shape[2] + across[:, None, :]
        return self.stored.view(-1, channels).index_select(0, pixels.flatten()).view(-1, height, width, channels)


def mixed(inputs: Tensor, labels: Tensor, spec: RunSpec, classes: int) -> tuple[Tensor, Tensor]:
    """Inputs after mixup or CutMix, and each class's share in them. With both on, each batch takes one at random."""
    kinds = (v2.MixUp, spec.mixup), (v2.CutMix, spec.cutmix)
    mix = v2.RandomChoice([kind(alpha=alpha, num_classes=classes) for kind, alpha in kinds if alpha])
    # torchvision mixes only what has the axes of images.
    images, shares = mix(inputs if inputs.ndim == 4 else inputs.reshape(len(inputs), 1, 1, -1), labels)
    return images.reshape(inputs.shape), shares
