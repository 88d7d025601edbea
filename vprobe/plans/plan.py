"""The one description of a checkpoint with its inputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

import torch

from vprobe.checkpoints.contents import Checkpoint
from vprobe.checkpoints.hub import locate
from vprobe.checkpoints.model_files import read_model_file
from vprobe.data.examples import Data, NamedColumns
from vprobe.data.reader import DataReader
from vprobe.errors import InputError, UsageError, listed
from vprobe.inputs.preprocess import Preprocess
from vprobe.inputs.processors import processor_name
from vprobe.notes import Note
from vprobe.plans.card import Facts, masked, write_card

FactOrigin = Literal["flag", "card", "file", "trial", "default"]
_NETWORK = ("architecture", "model")


@dataclass(frozen=True, repr=False)
class Plan(Facts):
    """All that measuring needs to know of one checkpoint. `print` shows it, and `save` writes it as a card.

    It has an attribute for each key of a card. One that is None is not known yet, or does not apply.

    Attributes:
        sources: Where each setting came from. The keys for the preprocessing are "preprocess.mean" and so on.
        notes: Warnings about the settings, which go into the record.
        data_dir: Where named data sets are on this machine.
        trust_code: Whether the checkpoint's own code may run.
    """

    sources: dict[str, FactOrigin] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    data_dir: str | None = None
    trust_code: bool = False

    @property
    def name(self) -> str:
        """What messages call the model: its checkpoint, or for stored embeddings, their file."""
        return self.checkpoint or str(self.data)

    @property
    def preprocessing(self) -> Preprocess:
        """What is done to each image."""
        return Preprocess(**self.preprocess)

    @property
    def columns(self) -> NamedColumns:
        """A table's label, its text, the columns to drop, and those that an estimator takes."""
        return NamedColumns(self.label, self.text, self.drop, self.features)

    def training_data(self, reader: DataReader) -> Data:
        """The examples that the model was trained on, and any test split, before preprocessing."""
        return reader.read(
            str(self.data), self.train_size, self.train_indices, self.label_noise, self.columns, self.data_dir
        )

    def left_over(self, reader: DataReader) -> Data:
        """The examples of the training file that the model was not trained on, as its training split."""
        if not self.train_size and not self.train_indices:
            raise UsageError(
                "--stand-ins held-out uses the examples that --train-size or --train-indices leaves over. Give one "
                "of those two."
            )
        whole = replace(self, train_size=None, train_indices=None, label_noise=None).training_data(reader)
        is_left = ~torch.isin(whole.train.rows, self.training_data(reader).train.rows)
        if not is_left.any():
            raise InputError(
                f"the model was trained on all of {whole.name}, so nothing is held out. Check --train-size or "
                "--train-indices, or drop --stand-ins."
            )
        return replace(whole, train=whole.train.take(is_left.nonzero()[:, 0]))

    def read_checkpoint(self) -> Checkpoint:
        """The file's weights, or the estimator that `model` loads from it."""
        return read_model_file(locate(self.name), self.model, self.model_args, self.weights, self.trust_code)

    def facts(self) -> dict[str, Any]:
        """The facts that are settled, by name."""
        values = {entry.name: getattr(self, entry.name) for entry in fields(Facts)}
        return {name: value for name, value in values.items() if value not in (None, {})}

    def completed(self, source: FactOrigin, facts: Mapping[str, Any]) -> "Plan":
        """The plan with what is still open taken from `facts`. What is settled stays."""
        new = {name: value for name, value in facts.items() if value is not None and name != "preprocess"}
        if self._has_other_network_than(new):
            new = {name: value for name, value in new.items() if name not in (*_NETWORK, "model_args")}
        if self.train_size or self.train_indices:
            new = {name: value for name, value in new.items() if name not in ("train_size", "train_indices")}
        arguments = new.get("model_args", {}) | (self.model_args or {}) if self.model is None else None
        new = {name: value for name, value in new.items() if getattr(self, name) is None}
        steps = {name: value for name, value in facts.get("preprocess", {}).items() if name not in self.preprocess}
        sources = dict.fromkeys([*new, *(f"preprocess.{name}" for name in steps)], source)
        plan = replace(self, **new, preprocess=self.preprocess | steps, sources=self.sources | sources)
        return replace(plan, model_args=arguments or plan.model_args)

    def with_found(self, source: FactOrigin, **facts: Any) -> "Plan":
        """The plan with what trials found. A name that was given is spelled out, and keeps its source."""
        spelled_out = {name: facts[name] for name in ("architecture", "classes") if name in facts.keys() & self.facts()}
        return replace(self, **spelled_out).completed(source, facts)

    def steps_not_from(self, source: FactOrigin) -> dict[str, Any]:
        """The steps of preprocessing that have another source than this one."""
        return {name: value for name, value in self.preprocess.items() if self.sources[f"preprocess.{name}"] != source}

    def refuse_flags(self, names: Iterable[str], cause: str) -> None:
        """Refuse each of these facts that a flag gave, since it would do nothing."""
        if given := [f"--{name.replace('_', '-')}" for name in names if self.sources.get(name) == "flag"]:
            raise InputError(f"{cause}, so {listed(given)} would do nothing. Leave that out.")

    def _has_other_network_than(self, facts: Mapping[str, Any]) -> bool:
        own = [getattr(self, name) for name in _NETWORK]
        other = [facts.get(name) for name in _NETWORK]
        return any(own) and any(other) and own != other

    def save(self, path: str | Path | None = None) -> Path:
        """Write the plan as a card, which can be edited and given in place of the checkpoint.

        Args:
            path: A name that ends in .vprobe.yaml. By default the card lies beside the checkpoint, and is read with it.

        Returns:
            The card's path.
        """
        facts = self.facts()
        if "processor" in self.preprocess:
            # The checkpoint states its library's processor each time. Framing in the card would take its place.
            is_given = {name: self.sources[f"preprocess.{name}"] in ("flag", "card") for name in self.preprocess}
            facts["preprocess"] = {name: value for name, value in self.preprocess.items() if is_given[name]}
        return write_card(facts, path, [name for name, source in self.sources.items() if source == "flag"])

    def __repr__(self) -> str:
        facts = masked(self.facts())
        facts |= {f"preprocess.{name}": value for name, value in facts.pop("preprocess", {}).items()}
        if processor := self.preprocessing.processor:
            facts["preprocess.processor"] = processor_name(processor)
        shown = [name for name in facts if name in self.sources and name not in ("checkpoint", "sha256")]
        origins = {name: "detected" if source == "trial" else source for name, source in self.sources.items()}
        rows = [f"  {name:26}{origins[name]:10}{_in_words(facts[name])}" for name in shown]
        return "\n".join([self.name, *rows, *(f"  note: {note}" for note in self.notes)])


def _in_words(value: object) -> str:
    if isinstance(value, Mapping):
        return listed((f"{key}={item}" for key, item in value.items()), 12) or "none"
    if isinstance(value, tuple):
        return listed(value, 12) or "none"
    return "none" if value is None else str(value)
