"""The share of `rank`'s time that goes to forward passes, with eight ResNet-18s on JPEGs of 224 pixels."""

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import timm
import torch
from sklearn.linear_model import LogisticRegression

import vprobe
from benchmarks import photograph_files as files
from benchmarks.meters import metered
from vprobe.inputs.batch import Batch
from vprobe.text_table import Table

FILES = 1000
# Each network's head is fitted on so many of the files.
FITTED_ON = (40, 60, 90, 140, 220, 350, 600, 1000)


def run(**_: object) -> Iterator[Table]:
    """CIFAR-10 is read from $VPROBE_DATA_DIR, and the pretrained ResNet-18 from the Hugging Face Hub."""
    forward_seconds, feed = [], Batch.feed

    def timed_feed(batch: Batch, model: Any) -> Any:
        started = time.perf_counter()
        try:
            return feed(batch, model)
        finally:
            forward_seconds.append(time.perf_counter() - started)

    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, VPROBE_CACHE_DIR=f"{name}/cache"):
        images = files.write_photographs(Path(name, "images"), FILES)
        models = _write_resnets(images, Path(name, "models"))
        flags = {"arch": "timm/resnet18", "input_size": files.SIDE, "normalize": "half"}
        with patch.object(Batch, "feed", timed_feed):
            whole = metered(lambda: vprobe.rank(models, train=images, flags=flags, device="cpu")).seconds
    row = [f"{whole:.0f}", f"{sum(forward_seconds):.0f}", f"{sum(forward_seconds) / whole:.0%}"]
    note = f"{FILES:,} files and an empty cache. The import of torch is left out."
    yield Table("rank on eight ResNet-18s", ["seconds", "of which forward passes", "share"], [row], [note])


@torch.no_grad()
def _write_resnets(images: Path, folder: Path) -> Path:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10).eval()
    torch.manual_seed(0)
    batches = [(model.forward_head(model.forward_features(x), pre_logits=True), y) for x, y in files.batches_of(images)]
    features, labels = map(torch.cat, zip(*batches, strict=True))
    folder.mkdir()
    for count in FITTED_ON:
        head = LogisticRegression(max_iter=300).fit(features[:count], labels[:count])
        model.fc.weight[head.classes_] = torch.tensor(head.coef_).float()
        model.fc.bias[head.classes_] = torch.tensor(head.intercept_).float()
        torch.save(model.state_dict(), folder / f"fitted-on-{count}.pt")
    return folder
