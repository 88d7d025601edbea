"""A file beside a checkpoint that describes it in full, as a zoo's checkpoint describes itself."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from vprobe.data.preprocess import Preprocess
from vprobe.errors import InputError, explained
from vprobe.files import read_text, write_atomically

SUFFIX = ".vprobe.yaml"


@dataclass(frozen=True)
class Card:
    """It holds only for the weights with this `sha256`. `data` is the training set's name."""

    sha256: str
    architecture: str
    model_args: dict[str, Any]
    data: str
    preprocess: Preprocess
    hparams: dict[str, Any]

    @classmethod
    def beside(cls, checkpoint: Path, sha256: str) -> "Card | None":
        """The checkpoint's card, if it has one."""
        if not (path := Path(f"{checkpoint}{SUFFIX}")).is_file():
            return None
        # Every checkpoint is asked for a card, and few have one.
        import yaml
        from pydantic import TypeAdapter

        with explained(f"{path}: it cannot be read", "Fetch it again, or delete it.", yaml.YAMLError, ValueError):
            card = TypeAdapter(cls).validate_python(yaml.safe_load(read_text(path)))
        if card.sha256 != sha256:
            raise InputError(f"{checkpoint}: these are not the weights that {path.name} describes. Fetch them again.")
        return card

    def save(self, checkpoint: Path) -> None:
        """Write it beside that file."""
        import yaml
        from pydantic import TypeAdapter

        content = TypeAdapter(Card).dump_python(self, mode="json")
        write_atomically(Path(f"{checkpoint}{SUFFIX}"), yaml.safe_dump(content, default_flow_style=None))

    def entries(self) -> dict[str, Any]:
        """As a zoo's checkpoint holds them."""
        return asdict(self) | {"vprobe_zoo": 1, "data": {"name": self.data}}
