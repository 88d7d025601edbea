"""Image folders: train/CLASS/*, with test/ or val/ beside it."""

import os
import re
from pathlib import Path

from vprobe.data.examples import Data
from vprobe.data.labels import Part, assemble
from vprobe.errors import InputError, listed
from vprobe.files import protect, read_text
from vprobe.inputs.image_stores import ImageFiles
from vprobe.inputs.images import Images
from vprobe.notes import warn

EXTENSIONS = (".png", ".jpg", ".jpeg", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp", ".gif")
TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation", "dev")


def read_folders(root: Path) -> Data:
    """The splits of an image folder. One without train/ is itself the training split."""
    children = {child.name.lower(): child for child in _subfolders(root)}
    train = next((children[name] for name in TRAIN_NAMES if name in children), None)
    tests = [children[name] for name in TEST_NAMES if name in children]
    if train is None and tests:
        raise InputError(f"{root}: it has {tests[0].name}/ but no train/. Measures need the training images.")
    images, labels = _scan(train or root)
    found = ((folder, _test_part(folder, set(labels))) for folder in tests)
    folder, test = next(((folder, part) for folder, part in found if part), (root, None))
    if test and len(tests) > 1:
        warn("test_split", f"test split: {folder.name}/")
    return assemble(str(root), (images, labels), [test])


def files_by_split(root: Path, files: list[Path]) -> tuple[list[Path], list[list[Path]]]:
    """The training files, and those of each split that may serve as the test split, by the words in their paths."""

    def of_split(name: str) -> list[Path]:
        return [file for file in files if name in words_in(str(file.relative_to(root)))]

    train = next(filter(None, map(of_split, TRAIN_NAMES)), [])
    if not train:
        raise InputError(f"{root}: none of {listed(f.name for f in files)} has 'train' in its name. Give one file.")
    if len({file.parent for file in train}) > 1:
        raise InputError(f"{root}: training files lie in several folders. Point --data at one of them.")
    groups = [train, *filter(None, map(of_split, TEST_NAMES))]
    for first, *others in groups:
        shards = re.search(r"-of-(\d+)", first.name)
        if shards and int(shards[1]) != 1 + len(others):
            raise InputError(f"{first.parent}: found {1 + len(others)} of {int(shards[1])} shards. Fetch the rest.")
        if any(re.sub(r"\d+", "", file.name) != re.sub(r"\d+", "", first.name) for file in others if not shards):
            raise InputError(
                f"{root}: {listed(f.name for f in (first, *others))} all seem to be the same split. Keep only one "
                "in this folder."
            )
    return train, groups[1:]


def words_in(path: str) -> list[str]:
    """The words of a path, one of which may name a split."""
    return re.split(r"[^a-z]+", path.lower())


def _test_part(folder: Path, classes: set[str]) -> Part | None:
    """Class folders, or Tiny ImageNet's list of files and classes. Any other layout is passed over."""
    listing = folder / "val_annotations.txt"
    if listing.is_file():
        rows = [line.split()[:2] for line in read_text(listing).split("\n") if len(line.split()) > 1]
        return Images(ImageFiles(folder / "images", [file for file, _ in rows])), [label for _, label in rows]
    names = {child.name for child in _subfolders(folder)}
    if names & classes or len(names) > 1:
        return _scan(folder)
    warn("unused_split", f"{folder} has no subfolders for the classes, so it is not used")
    return None


def _subfolders(folder: Path) -> list[Path]:
    return [child for child in sorted(folder.iterdir(), key=str) if child.is_dir() and _visible(child.name)]


def _visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX", "__pycache__"))


def _scan(folder: Path) -> Part:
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
            f"{folder}: no data found. Expected train/CLASS/image files, a table called train, or CIFAR's .bin files."
        )
    for label in set(labels):
        protect(folder / label)
    if stray:
        what = f"{len(stray)} files that are not images in a class folder"
        warn("stray_files", f"{folder}: skipped {what}: {listed(stray, 3)}")
    return Images(ImageFiles(folder, files)), labels
