"""From an image file's bytes to pixels."""

import io

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from vprobe.inputs.preprocess import WITHOUT_ANTIALIASING, Preprocess

# A large JPEG is reduced as it is decoded, to no less than this multiple of the size that it is then resized to.
# The pixels then differ from those of a full decoding by a level or two of 255.
OVERSAMPLING = 2
# All sizes up to this one share a decoding.
USUAL_SIDE = 256


def side_to_decode(preprocess: Preprocess) -> int | None:
    """The length that each side of an image must keep while it is decoded, or None for its whole length."""
    if preprocess.shape is None or preprocess.interpolation in WITHOUT_ANTIALIASING:
        return None
    return OVERSAMPLING * max(USUAL_SIDE, preprocess.resized_side)


def opened(content: bytes) -> Image.Image:
    """The image in a file's bytes, of which only the header has been read."""
    try:
        return Image.open(io.BytesIO(content))
    except UnidentifiedImageError:
        raise ValueError("it is in no known format" if content else "it is empty") from None


def decoded(content: bytes, side: int | None) -> Image.Image:
    """The image in a file's bytes. A JPEG is halved up to three times, for as long as it keeps this side."""
    image = opened(content)
    if side is not None:
        image.draft(None, (side, side))
    image.load()
    return image


def pixels_of(image: Image.Image, preprocess: Preprocess) -> Tensor:
    """Bytes of shape (1, channels, height, width). By default alpha is dropped, as torchvision's loader drops it."""
    if "exif" in preprocess.decoding:
        image = ImageOps.exif_transpose(image)
    if _has_16_bits(image) and "clip" not in preprocess.decoding:
        # Pillow's own conversion would clip 16-bit grey at 255.
        return torch.from_numpy((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))[None, None]
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    mode = "L" if (preprocess.channels or channels_of(image)) == 1 else "RGB"
    background = next((step for step in preprocess.decoding if step in ("white", "black")), None)
    if background and image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
    pixels = np.array(image if image.mode == mode else image.convert(mode))
    return torch.from_numpy(np.atleast_3d(pixels)[None]).permute(0, 3, 1, 2)


def channels_of(image: Image.Image) -> int:
    """One for a grey image, and three for any other."""
    return 1 if image.mode in ("1", "L", "LA") or _has_16_bits(image) else 3


def steps_that_change(image: Image.Image) -> set[str]:
    """The steps of --decode that would give this image other pixels. `bgr` changes any coloured one."""
    steps = {"clip"} if _has_16_bits(image) else set()
    if image.getexif().get(ExifTags.Base.Orientation, 1) > 1:
        steps.add("exif")
    if image.has_transparency_data and np.asarray(image.convert("RGBA"))[:, :, 3].min() < 255:
        steps |= {"white", "black"}
    return steps


def _has_16_bits(image: Image.Image) -> bool:
    return image.mode.startswith("I;16") or image.mode == "I"
