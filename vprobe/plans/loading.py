"""A plan becomes a model with its data and its identity. Files and objects in memory both come this way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.checkpoints.contents import SUFFIXES, Checkpoint, read_checkpoint
from vprobe.checkpoints.hub import locate, with_hub_prefix
from vprobe.checkpoints.initial import from_seed, from_weights
from vprobe.checkpoints.recognition import Candidate, candidates
from vprobe.checkpoints.tidying import without_bookkeeping
from vprobe.data.examples import Data
from vprobe.data.numbering import Order, renumbered
from vprobe.data.reader import DataReader
from vprobe.errors import InputError, listed
from vprobe.files import digest, jsonable
from vprobe.models.estimators import Estimator
from vprobe.models.fitted import dropped_by
from vprobe.models.model import Model
from vprobe.models.tokenizing import tokenizer_files
from vprobe.models.torch_model import TorchModel
from vprobe.notes import Note
from vprobe.plans.building import build_model
from vprobe.plans.deciding import decide_classes
from vprobe.plans.plan import Plan
from vprobe.records.identity import FileMark, Identity
from vprobe.records.record import CheckpointInfo, Record, RunInfo
from vprobe.runtime.progress import stage
from vprobe.usercode import files_behind, load_callable

FIXED_INPUTS = 16
ROWS_IN_KEY = 15_000
_SOURCES_IN_WORDS = {"flag": "as given", "card": "from its card", "file": "as the file states", "trial": "detected"}


@dataclass
class Loaded:
    """A model that is ready to answer, or None for stored embeddings.

    Attributes:
        data: The data as the user stored it, with the model's class numbers as labels.
        identity: What its numbers depend on, but for the choices of how to measure.
        record: What is known of the model and the data before the one is run on the other.
        initial: Builds the module as it was before training, where that is known.
        build: Makes a model of another module, estimator or function, which takes its inputs as this one does.
    """

    plan: Plan
    model: Model | None
    data: Data
    identity: Identity
    record: Record = field(default_factory=Record)
    initial: Callable[[], nn.Module] | None = None
    build: Callable[[Any], Model] | None = None

    @property
    def used_columns(self) -> set[str]:
        """The columns of a table that the model's answers may depend on."""
        assert self.model is not None
        taken = self.model.preparation.columns or (self.data.roles.inputs if self.data.roles else ())
        return set(taken) - (dropped_by(self.model.fitted) if isinstance(self.model, Estimator) else set())

    @property
    def unused_columns(self) -> list[str]:
        """The columns of a table that may name groups."""
        return self.data.unused_columns(self.used_columns)

    @cached_property
    def data_key(self) -> str:
        """A hash that is equal where two models get the same groups and the same stand-ins."""
        assert self.model is not None
        train = self.data.train
        coding = train.sample(ROWS_IN_KEY, "key").inputs.coding(self.model.preparation)
        return digest([train.fingerprint, type(coding), coding.key, self.unused_columns], 32)

    def began_from(self, module: nn.Module, weights: Mapping[str, Tensor], origin: str) -> None:
        """Take the user's word for the module's initial weights."""
        start, lacking = from_weights(module, weights, origin)
        self.initial = lambda: start
        rest = f", but for {listed(lacking)}, which count as unchanged" if lacking else ""
        self.record.checkpoint.choices.append(f"initial weights from {origin}{rest}")
        layers = dict.fromkeys(name.rpartition(".")[0] for name in lacking)
        if len(layers) > 1:
            text = (
                f"{origin} lacks the layers {listed(layers)}, so they count as unchanged in distances from the "
                "initial weights"
            )
            self.record.notes.append(Note("partial_init", text))


def load(
    plan: Plan,
    candidate: Candidate | None,
    data: Data,
    device: torch.device,
    batch_size: int | None = None,
    stated_classes: Order = (),
    tokenizer: Any = None,
) -> Loaded:
    """Build a plan's model. Only its order of classes may still be open, and only where the labels have names."""
    numbered = renumbered(data, plan.classes) if plan.classes else data
    if len(numbered.train.labels.unique()) < 2:
        raise InputError("the training data has one class, apart from any labelled -1. Check the labels and --classes.")
    identity = Identity(None, "", *data.fingerprints, "", False, 0)
    if candidate is None:
        return Loaded(plan, None, data, identity, _description(plan, data))
    with stage("loading the model"):
        model = build_model(candidate, plan, numbered, device, batch_size, tokenizer)
    if data.class_names and not plan.classes:
        plan = decide_classes(plan, model, data, stated_classes)
        numbered = renumbered(data, plan.classes or ())
    if (needed := int(numbered.train.labels.max()) + 1) > model.classes:
        found = f"the head has {model.classes} classes and the data has {needed}, counting its labels from 0"
        raise InputError(f"{found}. Give the model's data, with its class numbers as labels.")
    record = _description(plan, numbered)
    record.notes += model.notes
    choices = [*filter(None, [data.roles and str(data.roles)]), *candidate.remarks, *_choices_in(plan, data)]
    record.checkpoint = CheckpointInfo(None, plan.sha256, candidate.name or model.name, plan.weights, choices=choices)
    if isinstance(model, TorchModel):
        features = model.classifier.example_features
        record.checkpoint.head = model.classifier.head_name
        record.checkpoint.representation_size = None if features is None else features.shape[1]

    def build(other: Any) -> Model:
        if other is candidate.model:
            raise InputError("your refit returned the model itself, which has seen every example. Train a new one.")
        return build_model(Candidate("", other), plan, numbered, device, batch_size, tokenizer)

    return Loaded(plan, model, numbered, replace(identity, logits=_fixed_logits(model, numbered)), record, build=build)


def _description(plan: Plan, data: Data) -> Record:
    record = Record(notes=[*plan.notes, *data.notes])
    record.data.train_size = len(data.train)
    record.data.test_size = len(data.test) if data.test else None
    record.data.left_over = data.left_over
    record.data.classes = len(data.train.labels.unique())
    record.data.preprocess = plan.preprocessing.to_dict() if plan.preprocess else None
    return record


def _choices_in(plan: Plan, data: Data) -> list[str]:
    choices = []
    if plan.preprocess:
        sources = dict.fromkeys(plan.sources.get(f"preprocess.{name}", "flag") for name in ("mean", "size"))
        choices.append(f"{plan.preprocessing}: {', then '.join(_SOURCES_IN_WORDS[source] for source in sources)}")
    if plan.scaler not in (None, "none"):
        choices.append(f"features scaled by {plan.scaler}")
    if plan.classes not in (None, data.class_names):
        choices.append(f"classes in the order {listed(plan.classes or (), 10)}")
    return choices


def _fixed_logits(model: Model, data: Data) -> tuple[float, ...]:
    """Two numbers for each of a few fixed inputs: the largest logit, and a weighted mean of all."""
    logits = model.logits(data.train.inputs.sample(FIXED_INPUTS, "fixed inputs"))
    weights = torch.linspace(-1, 2, model.classes) / model.classes
    return tuple(round(number, 6) for number in torch.cat([logits.amax(1), logits @ weights]).tolist())


class PlanFiles:
    """The files that a plan names. Each is read when it is first needed."""

    def __init__(self, plan: Plan, reader: DataReader) -> None:
        self.plan = plan
        self.data = plan.training_data(reader)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """The file as it was when the plan was made."""
        checkpoint = self.plan.read_checkpoint()
        if checkpoint.sha256 != self.plan.sha256:
            raise InputError("the file has changed since vprobe first read it. Run the command again.")
        return checkpoint

    @cached_property
    def candidates(self) -> list[Candidate]:
        """The networks that take the weights, or the one estimator. Once the plan is decided, the first is the one."""
        if self.checkpoint.estimator is not None:
            return [Candidate("", self.checkpoint.estimator)]
        return candidates(self.checkpoint, self.plan.architecture, self.plan.model, self.plan.model_args)

    @cached_property
    def code(self) -> list[FileMark]:
        """The files of the user's model and of the tokenizer, with those that they import."""
        if self.plan.checkpoint is None:
            return []
        files = self.checkpoint.class_files
        for name in filter(None, (self.plan.model, self.plan.tokenizer, self.plan.scaler)):
            if ".py:" in name:
                load_callable(name)
            files += files_behind(Path(name.rpartition(":")[0])) if ".py:" in name else tokenizer_files(Path(name))
        return list(map(FileMark.of, files))

    def load(self, device: torch.device, batch_size: int | None = None) -> Loaded:
        """The plan's model, with what its files add to its record and its identity."""
        plan = self.plan
        loaded = load(plan, self.candidates[0] if plan.checkpoint else None, self.data, device, batch_size)
        loaded.record.data.fingerprint = self.data.fingerprint
        if loaded.model is None:
            return loaded
        checkpoint = self.checkpoint
        if checkpoint.other_keys:
            others = ", ".join(checkpoint.other_keys)
            loaded.record.checkpoint.choices.insert(0, f"weights {checkpoint.key!r}; --weights picks {others}")
        if checkpoint.from_zoo and checkpoint.entries.get("run"):
            loaded.record.run = RunInfo(**checkpoint.entries["run"])
        init = plan.init and read_checkpoint(locate(with_hub_prefix(plan.init, SUFFIXES)), None, plan.trust_code)
        as_trained = checkpoint.entries.get("architecture"), jsonable(checkpoint.model_args)
        if init:
            loaded.began_from(self.candidates[0].model, without_bookkeeping(init.weights)[0], str(plan.init))
        elif loaded.record.run and (plan.architecture, plan.model_args) == as_trained:
            loaded.initial = partial(from_seed, checkpoint)
        options = digest([plan.head, init and init.sha256])
        model = self._digest(loaded.model, loaded.data)
        return replace(loaded, identity=replace(loaded.identity, weights=plan.sha256, model=model, options=options))

    def _digest(self, model: Model, data: Data) -> str:
        """A hash of the plan, with each file that it names replaced by its content. A fact's source is no part."""
        plan = self.plan
        # A user's code may read anything as it builds a model, and an adapter's base lies elsewhere.
        built = model.digest(data.train) if plan.model or self.checkpoint.is_adapter else None
        architecture = plan.architecture or str(plan.model).rpartition(":")[2]
        network = architecture, plan.model_args, self.checkpoint.config, built, [mark.sha256 for mark in self.code]
        tokenizer = plan.tokenizer if plan.tokenizer and not Path(plan.tokenizer.split(":")[0]).exists() else None
        inputs = plan.preprocess, tokenizer, plan.max_tokens, str(plan.scaler or "none").rpartition(":")[2]
        cells = [split.inputs.exact_hash for split in (self.data.train, self.data.test) if split]
        return digest([plan.weights, network, inputs, cells, plan.classes, self.data.class_names])
