"""Memory and time of `vprobe measure` as a folder of image files grows."""

import io
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.meters import command
from vprobe.models.architectures import build
from vprobe.text_table import Table


def run(**_: object) -> Iterator[Table]:
    rows, random = [], np.random.default_rng(0)
    for count, side in ((5000, 32), (50_000, 32), (5000, 256)):
        with tempfile.TemporaryDirectory() as name:
            torch.manual_seed(0)
            torch.save(build("resnet8", 10, width=4).state_dict(), checkpoint := Path(name, "model.pt"))
            for index in range(count):
                picture, encoded = Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)), io.BytesIO()
                picture.resize((side, side)).save(encoded, "JPEG")
                (folder := Path(name, "images", "train", str(index % 10))).mkdir(parents=True, exist_ok=True)
                (folder / f"{index}.jpg").write_bytes(encoded.getvalue())
            options = ["--input-size", 32, "--normalize", "half", "--measures", "v_minimality_minus,entropy"]
            options += ["--arch", "resnet8"]
            found = command("measure", checkpoint, "--data", Path(name, "images"), "--out", Path(name, "out"), *options)
        rows.append([f"{count:,}", f"{side} × {side}", f"{found.seconds:.1f}", f"{found.megabytes:.0f}"])
    note = "A small ResNet with 32-pixel inputs, V⁻ and entropy, start-up included."
    yield Table("vprobe measure on JPEG files", ["files", "pixels", "seconds", "peak MB"], rows, [note])
