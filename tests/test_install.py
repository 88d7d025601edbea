"""From the installation to a result, as the README tells it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from tests import made
from tests.manual import ROOT, blocks_of, follow
from tests.text import tiny


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The folder in which an installed wheel ran the demo, and the finished process."""
    folder = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder / "site"]
    subprocess.run([*pip, ROOT], check=True)
    environment = os.environ | {"PYTHONPATH": str(folder / "site")}
    command = [folder / "site/bin/vprobe", "demo"]
    return folder, subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_the_demo_runs_from_an_installed_wheel(demo):
    folder, process = demo
    assert process.returncode == 0, process.stderr
    assert "24 done, 0 failed" in process.stdout and "gap_score" in (folder / "demo-results/table2.md").read_text()
    assert "1. Measure why models generalize" in process.stdout and "2. Choose a checkpoint" in process.stdout
    assert (folder / "site/vprobe/checkpoints/catalogue.csv").is_file()


def save_a_users_models():
    made.save_folders(Path("all"), side=32, examples=45)
    Path("all/train").rename("images")
    images, labels = made.pictures(45, 32)
    network = made.fitted(made.build("resnet8", 3, width=4), (images / 255 - 0.45) / 0.225, labels, steps=25)
    x, y = made.blobs(60)
    pd.DataFrame(x.numpy()).add_prefix("x").assign(species=y).to_csv("train.csv", index=False)
    Path("my_nets.py").write_text("import torch\ndef build(): return torch.nn.Linear(6, 3)")
    linear = made.fitted(torch.nn.Linear(6, 3), (x - x.mean(0)) / x.std(0), y)
    for folder, model in (("image-models", network), ("table-models", linear)):
        Path(folder).mkdir()
        torch.save(model.state_dict(), f"{folder}/best.pt")
    tiny.reviews().to_csv("reviews.csv", index=False)
    tiny.reviews(seed=1).to_csv("labelled-reviews.csv", index=False)
    for part in (tiny.trained(), tiny.tokenizer()):
        part.save_pretrained("text-models/best")


def test_the_readme_on_the_small_grid_and_on_images_a_table_and_text(demo, cli):
    shutil.copytree(demo[0] / "demo-results", "demo-results")
    # The demo has trained this grid, so all but two of its runs are taken from there.
    for record in sorted(Path("demo-results").glob("*/record.json"))[2:]:
        shutil.copytree(record.parent, Path("results", record.parent.name))
    save_a_users_models()
    at_full_size = blocks_of("README.md", "sh")[:1]
    _, (trained, _, correlated, ranked, assessed, asked, *own) = follow("README.md", cli, skipped=at_full_size)
    assert "24 done" in trained and "24 models kept" in correlated
    assert "normalized_margin" in Path("table2.md").read_text()
    assert "Recommended:" in ranked and "Test accuracy: about" in assessed and "100 new questions" in asked
    assert len(own) == 3 and all("best" in output for output in own)
