"""A small frozen public network. Pilots on its features feel what a stand-in does to a pretrained model."""

from functools import cache

import torch
from torch import Tensor, nn

from vprobe.errors import NotApplicable, brief
from vprobe.models.classifier import Classifier
from vprobe.runtime.progress import log
from vprobe.runtime.randomness import seeded

NAME, FILE = "mobilenetv3_small_100.lamb_in1k", "model.safetensors"
SMALLEST_SIDE, LARGEST_SIDE = 96, 160


@cache
def encoder() -> nn.Module:
    """The network, from the Hub's cache on disk or else from the Hub. It raises NotApplicable if neither has it."""
    import timm
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    file = try_to_load_from_cache(f"timm/{NAME}", FILE)
    if not isinstance(file, str):
        log.info(
            f"Downloading timm/{NAME} (10 MB) from the Hugging Face Hub, once, to check stand-ins for photographs."
        )
        try:
            file = hf_hub_download(f"timm/{NAME}", FILE)
        except Exception as error:
            raise NotApplicable(
                f"stand-ins for photographs are checked with timm/{NAME}, which could not be downloaded "
                f"({brief(error)}). Run `hf download timm/{NAME}` with a connection, to put it in the Hub's cache"
            ) from error
    with seeded("encoder"):
        network = timm.create_model(NAME, True, pretrained_cfg_overlay={"file": file}, num_classes=0).eval()
        return Classifier(network, torch.randn(2, 3, SMALLEST_SIDE, SMALLEST_SIDE), fixed_weights=True).fastest


def size_for(height: int, width: int) -> tuple[int, int]:
    """The size at which the network sees images of this size."""
    return min(LARGEST_SIDE, max(SMALLEST_SIDE, height)), min(LARGEST_SIDE, max(SMALLEST_SIDE, width))


def embeddings(images: Tensor) -> Tensor:
    """The features of standardized images, with any number of channels."""
    if images.shape[1] != 3:
        images = images.mean(1, keepdim=True).expand(-1, 3, -1, -1)
    return encoder()(images.contiguous(memory_format=torch.channels_last))
