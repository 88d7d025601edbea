"""Image folders: train/CLASS/*, with test/ or val/ beside it."""

import os
from pathlib import Path

from vprobe.data.images import ImageFiles
from vprobe.data.labels import Part, assemble
from vprobe.data.split import Data
from vprobe.errors import InputError, listed

EXTENSIONS = (".png", ".jpg", ".jpeg", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp", ".gif")
TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")


def read_folders(root: Path) -> Data:
    """A folder without train/ is itself the training split."""
    children = {child.name.lower(): child for child in _subfolders(root)}
    train = next((children[name] for name in TRAIN_NAMES if name in children), None)
    tests = [children[name] for name in TEST_NAMES if name in children]
    if train is None and tests:
        raise InputError(f"{root}: it has {tests[0].name}/ but no train/. Measures need the training images.")
    notes: list[str] = []
    labelled = [folder for folder in tests if _subfolders(folder)]
    if tests and (len(tests) > 1 or not labelled):
        notes.append(f"test split: {labelled[0].name}/" if labelled else f"{tests[0]} has no class folders: not used")
    return assemble(str(root), _scan(train or root, notes), _scan(labelled[0], notes) if labelled else None, notes)


def _subfolders(folder: Path) -> list[Path]:
    return [child for child in sorted(folder.iterdir(), key=str) if child.is_dir() and _visible(child.name)]


def _visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX", "__pycache__"))


def _scan(folder: Path, notes: list[str]) -> Part:
    """List files in torchvision's order, so that --train-indices means the same here as there."""
    files: list[str] = []
    labels: list[str] = []
    stray = [child.name for child in folder.iterdir() if child.is_file() and _visible(child.name)]
    for class_folder in _subfolders(folder):
        for parent, _, names in sorted(os.walk(class_folder, followlinks=True)):
            within = os.path.relpath(parent, folder)
            for name in sorted(names) if all(map(_visible, Path(within).parts)) else ():
                if _visible(name) and name.lower().endswith(EXTENSIONS):
                    files.append(os.path.join(within, name))
                    labels.append(class_folder.name)
                elif _visible(name):
                    stray.append(os.path.join(within, name))
    if not files:
        raise InputError(
            f"{folder}: no data found. Expected train/CLASS/image files, train*.parquet, or CIFAR's .bin files."
        )
    if stray:
        notes.append(f"{folder}: skipped {len(stray)} files that are not images in a class folder: {listed(stray, 3)}")
    return ImageFiles(folder, files), labels
