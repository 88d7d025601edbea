"""The benchmark's architectures. Those for images take pixels from 0 to 1, and those for text take MiniLM's tokens."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel

MOBILENET, RESNET = "mobilenetv3_small_100.lamb_in1k", "resnet18.a1_in1k"
DINOV2 = "vit_small_patch14_dinov2.lvd142m"
MINILM, MINILM_WIDTH, VOCABULARY = "sentence-transformers/all-MiniLM-L6-v2", 384, 30522


class Classifier(nn.Module):
    """An encoder with a linear head."""

    def __init__(self, encoder: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(width, classes)

    def forward(self, inputs: Tensor) -> Tensor:
        """The logits."""
        return self.head(self.encoder(inputs))


class ImageEncoder(nn.Module):
    """A pretrained network of timm, which sees images no larger than `side`."""

    def __init__(self, name: str, side: int, **options: int) -> None:
        super().__init__()
        self.network = timm.create_model(name, pretrained=True, num_classes=0, **options)
        self.side, self.has_one_size = side, "img_size" in options
        self.register_buffer("mean", torch.tensor(timm.data.IMAGENET_DEFAULT_MEAN).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(timm.data.IMAGENET_DEFAULT_STD).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        """The pooled features."""
        if images.shape[-1] > self.side or self.has_one_size:
            images = functional.interpolate(images, self.side, mode="bilinear", antialias=True)
        normalized = (images - self.mean) / self.deviation
        return self.network(normalized.contiguous(memory_format=torch.channels_last))


class SentenceEncoder(nn.Module):
    """MiniLM, averaged over a sentence's tokens. Token 0 is padding, and the tokens' embeddings stay fixed."""

    def __init__(self) -> None:
        super().__init__()
        self.network = AutoModel.from_pretrained(MINILM, add_pooling_layer=False)
        self.network.embeddings.word_embeddings.requires_grad_(False)

    def forward(self, tokens: Tensor) -> Tensor:
        """The mean of the last layer."""
        tokens = tokens[:, : int((tokens != 0).sum(1).max())]
        present = tokens != 0
        states = self.network(tokens, attention_mask=present).last_hidden_state
        return (states * present[..., None]).sum(1) / present.sum(1, keepdim=True)


class WordConvolution(nn.Module):
    """Embeddings that are learned from scratch, under a convolution and a maximum."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width, padding_idx=0)
        self.embedding.weight.data *= 0.1
        self.convolution = nn.Conv1d(width, width, 3, padding=1)

    def forward(self, tokens: Tensor) -> Tensor:
        """The largest response of each filter."""
        responses = self.convolution(self.embedding(tokens).transpose(1, 2)).relu()
        return (responses * (tokens != 0)[:, None]).amax(2)


class Spectrum(nn.Module):
    """The lowest frequencies of a series, without their phases."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, series: Tensor) -> Tensor:
        """The logarithms of their amplitudes."""
        return torch.fft.rfft(series).abs()[:, 1 : self.count + 1].add(0.1).log()


def mobilenet(shape: torch.Size, classes: int) -> Classifier:
    """MobileNetV3-small, pretrained on ImageNet."""
    return Classifier(ImageEncoder(MOBILENET, 160), 1024, classes)


def resnet(shape: torch.Size, classes: int) -> Classifier:
    """ResNet-18, pretrained on ImageNet."""
    return Classifier(ImageEncoder(RESNET, 112), 512, classes)


def dinov2(shape: torch.Size, classes: int) -> Classifier:
    """DINOv2-small, which is far better than any pilot on most photographs."""
    return Classifier(ImageEncoder(DINOV2, 98, img_size=98), 384, classes)


def convolutional(width: int, shape: torch.Size, classes: int) -> Classifier:
    """Three convolutions with BatchNorm, on images of 48 pixels at most."""
    layers: list[nn.Module] = [nn.AdaptiveAvgPool2d(48)] if shape[-1] > 48 else []
    for inputs, outputs in (shape[0], width), (width, 2 * width), (2 * width, 4 * width):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]
    return Classifier(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(3), nn.Flatten()), 36 * width, classes)


def perceptron(hidden: tuple[int, ...], dropout: float, shape: torch.Size, classes: int) -> Classifier:
    """Fully connected layers on the flattened input."""
    sizes = shape.numel(), *hidden
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in zip(sizes, hidden, strict=False):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout)]
    return Classifier(nn.Sequential(*layers), sizes[-1], classes)


def temporal(shape: torch.Size, classes: int) -> Classifier:
    """Three convolutions along a series, averaged over time."""
    layers: list[nn.Module] = [nn.Unflatten(1, (1, -1))]
    for inputs, outputs in (1, 16), (16, 32), (32, 32):
        layers += [nn.Conv1d(inputs, outputs, 7, stride=2, padding=3), nn.BatchNorm1d(outputs), nn.ReLU()]
    return Classifier(nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten()), 32, classes)


def spectral(shape: torch.Size, classes: int) -> Classifier:
    """One hidden layer on a series' spectrum."""
    count = min(48, shape[0] // 2)
    layers = nn.Sequential(Spectrum(count), nn.BatchNorm1d(count), nn.Linear(count, 64), nn.ReLU())
    return Classifier(layers, 64, classes)


def minilm(shape: torch.Size, classes: int) -> Classifier:
    """MiniLM, pretrained on pairs of sentences."""
    return Classifier(SentenceEncoder(), MINILM_WIDTH, classes)


def bag_of_words(shape: torch.Size, classes: int) -> Classifier:
    """The mean of embeddings that are learned from scratch, as in fastText."""
    embedding = nn.EmbeddingBag(VOCABULARY, 32, padding_idx=0)
    embedding.weight.data *= 0.02
    return Classifier(embedding, 32, classes)


def word_convolution(shape: torch.Size, classes: int) -> Classifier:
    """A convolution over words."""
    return Classifier(WordConvolution(48), 48, classes)
