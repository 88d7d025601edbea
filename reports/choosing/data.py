"""Cut the tables that the grids name from the public files: python data.py SHARED OUT."""

import sys
from pathlib import Path

import pandas as pd


def save(folder: Path, train: pd.DataFrame, test: pd.DataFrame) -> None:
    """A folder that --data takes."""
    folder.mkdir(parents=True, exist_ok=True)
    train.to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)


def main(shared: Path, out: Path) -> None:
    """Development and report zoos share no training example."""
    letters = pd.read_csv(shared / "letters/letters.csv")
    save(out / "letters-develop", letters[:4000], letters[4000:8000])
    save(out / "letters-report", letters[8000:12000], letters[12000:])
    sentences, test = (pd.read_csv(shared / f"banking77/{split}.csv") for split in ("train", "test"))
    shuffled = sentences.sample(frac=1, random_state=0)
    place = shuffled.groupby("category").cumcount()
    save(out / "banking77-develop", shuffled[place < 10], shuffled[place.between(30, 69)])
    save(out / "banking77-report", shuffled[place.between(10, 29)], test)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
