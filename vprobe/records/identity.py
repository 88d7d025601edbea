"""What a record's numbers depend on, and the files that they came from."""

import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from vprobe.files import digest, file_sha256, located
from vprobe.records.estimate import Entries

SCHEME = 3
# Logits may differ by this share of their size between devices, and still be the same model's.
TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Identity:
    """Hashes of all that a record's numbers depend on. A stored value is reused only under an equal identity.

    `model` covers what gives the weights their meaning: the network, its code, its inputs and its order of classes.
    `options` covers the head and the initial weights. Hashes can be compared only within one `scheme`.
    `logits` are the model's on a few fixed inputs. They show a change that no hash covers, such as a new package.
    """

    weights: str | None
    model: str
    train: str
    test: str | None
    options: str
    quick: bool
    seed: int
    scheme: int = SCHEME
    logits: tuple[float, ...] = ()

    @property
    def key(self) -> str:
        """A hash of all but the logits, whose last digits vary."""
        return digest(asdict(replace(self, logits=())), 10)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Identity) or self.key != other.key or len(self.logits) != len(other.logits):
            return False
        slack = TOLERANCE * (1 + max(map(abs, self.logits), default=0))
        return all(abs(own - its) <= slack for own, its in zip(self.logits, other.logits, strict=True))

    def computation(self) -> "Identity":
        """This identity without the choices of how to measure: `options`, `quick` and `seed`."""
        return replace(self, options="", quick=False, seed=0)


@dataclass(frozen=True)
class FileMark:
    """A file's hash, size and time when it was read. A stored `path` starts from the record's folder."""

    path: str
    sha256: str
    size: int | None = None
    modified_ns: int | None = None

    @classmethod
    def of(cls, path: Path) -> "FileMark":
        """The mark of a file as it is now, with its full path."""
        status = path.stat()
        return cls(str(located(path)), file_sha256(path), status.st_size, status.st_mtime_ns)

    def seen_from(self, folder: Path) -> "FileMark":
        """This mark with a path that is relative to `folder`, which holds when a project is moved as a whole."""
        start = folder.resolve()
        return replace(self, path=os.path.relpath(self.path, start)) if Path(self.path).drive == start.drive else self

    def differs(self, folder: Path) -> bool | None:
        """Whether the file now has other content; None if it is not there. An untouched file is not read."""
        path = folder / self.path
        if not os.path.isfile(path):
            return None
        was_touched = (path.stat().st_size, path.stat().st_mtime_ns) != (self.size, self.modified_ns)
        return was_touched and file_sha256(path) != self.sha256


@dataclass(frozen=True)
class Origin:
    """The files that a record came from."""

    place: str  # A hash of the checkpoint's full path.
    time: str  # When the record was last used.
    weights: list[FileMark]
    code: list[FileMark]
    hparams: Entries = field(default_factory=dict)  # Those given with --hparam, which a later call keeps.
