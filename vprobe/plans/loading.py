"""A plan becomes a model with its data, and the hashes of all that it names. Nothing is guessed here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from vprobe.checkpoints.contents import SUFFIXES, Checkpoint, read_checkpoint
from vprobe.checkpoints.hub import locate, with_hub_prefix
from vprobe.checkpoints.initial import from_seed, from_weights
from vprobe.checkpoints.recognition import Candidate, candidates
from vprobe.checkpoints.tidying import tidied
from vprobe.data.numbering import renumbered
from vprobe.data.reader import DataReader
from vprobe.data.split import Data
from vprobe.data.text import Texts, load_tokenizer, tokenized, tokenizer_files
from vprobe.data.transformed import Transformed, outputs_digest
from vprobe.errors import InputError, listed
from vprobe.files import digest, jsonable
from vprobe.models.estimators import Estimator, suited_to_table
from vprobe.models.feeding import in_models_form, most_tokens, transformers_config
from vprobe.models.fingerprint import model_digest
from vprobe.notes import Note
from vprobe.plans.plan import Plan
from vprobe.plans.scaling import scaled
from vprobe.records.identity import FileMark, Identity
from vprobe.records.record import CheckpointInfo, DataInfo, Record, RunInfo
from vprobe.usercode import files_behind, load_callable

_SOURCES_IN_WORDS = {"flag": "as given", "card": "from its card", "file": "as the file states", "trial": "by trial"}


@dataclass
class Loaded:
    """A model, or None for stored embeddings; its data as it takes them; and a record of what is known of both."""

    plan: Plan
    network: Candidate | None
    data: Data
    record: Record = field(default_factory=Record)
    initial: Callable[[], nn.Module] | None = None

    @classmethod
    def of(cls, plan: Plan, network: Candidate, data: Data) -> "Loaded":
        """`data` is in the network's form already, and gets the plan's class numbers and preprocessing."""
        choices = [*filter(None, [data.train.source.reading]), *network.remarks, *_choices_in(plan, data)]
        about = CheckpointInfo(None, plan.sha256, network.name, plan.weights, choices=choices)
        data = renumbered(data, plan.classes) if plan.classes else data
        return cls(plan, network, data.prepared(plan.preprocessing), Record(checkpoint=about, notes=list(plan.notes)))

    def began_from(self, weights: Mapping[str, Tensor], origin: str) -> None:
        """Take the user's word for the initial weights."""
        assert self.network is not None
        start, lacking = from_weights(self.network.model, weights, origin)
        self.initial = lambda: start
        rest = f", but for {listed(lacking)}, which count as unchanged" if lacking else ""
        self.record.checkpoint.choices.append(f"initial weights from {origin}{rest}")
        layers = dict.fromkeys(name.rpartition(".")[0] for name in lacking)
        if len(layers) > 1:
            self.record.notes.append(
                Note("partial_init", f"{origin} lacks the layers {listed(layers)}, so they add no distance")
            )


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
            raise InputError("it has changed since its plan was made. Measure it again.")
        return checkpoint

    @cached_property
    def candidates(self) -> list[Candidate]:
        """The networks that take the weights. Once the plan is decided, the first is the one."""
        plan, module = self.plan, self.checkpoint.module
        if isinstance(module, Estimator):
            return [Candidate(module.name, module)]
        first, *others = candidates(self.checkpoint, plan.architecture, plan.model, plan.model_args)
        return [replace(first, model=suited_to_table(first.model, self._scaled_data)), *others]

    @cached_property
    def _scaled_data(self) -> Data:
        return scaled(self.data, self.plan.scaler)

    @cached_property
    def initial_checkpoint(self) -> Checkpoint | None:
        """The file of --init."""
        init = self.plan.init
        return read_checkpoint(locate(with_hub_prefix(init, SUFFIXES)), None, self.plan.trust_code) if init else None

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

    def data_for_model(self) -> Data:
        """The data in the form that the network takes."""
        return in_form(self._scaled_data, self.candidates[0].model, self.plan.tokenizer, self.plan.max_tokens)

    def identity(self, quick: bool, seed: int) -> Identity:
        """The plan's hash, with each file that it names replaced by its content. Where a fact came from is no part."""
        plan, train_and_test = self.plan, self.data.fingerprints
        if plan.checkpoint is None:
            return Identity(None, "", *train_and_test, "", quick, seed)
        # A user's code may read anything as it builds a model, and an adapter's base lies elsewhere.
        built = model_digest(self.candidates[0].model) if plan.model or self.checkpoint.is_adapter else None
        network = (
            plan.architecture or str(plan.model).rpartition(":")[2],
            plan.model_args,
            self.checkpoint.config,
            built,
        )
        tokenizer = plan.tokenizer if plan.tokenizer and not Path(plan.tokenizer.split(":")[0]).exists() else None
        outputs = plan.classes, self.data.class_names
        inputs: tuple[Any, ...] = plan.preprocess, tokenizer, plan.max_tokens
        train = self.data_for_model().train if plan.scaler or isinstance(self.checkpoint.module, Estimator) else None
        if train is not None and isinstance(train.source, Transformed):
            inputs += (outputs_digest(train),)
        model = digest([plan.weights, network, [mark.sha256 for mark in self.code], inputs, outputs])
        options = digest([plan.head, self.initial_checkpoint and self.initial_checkpoint.sha256])
        return Identity(plan.sha256, model, *train_and_test, options, quick, seed)

    def load(self) -> Loaded:
        """Build the model, and prepare the data for it."""
        plan = self.plan
        if plan.checkpoint is None:
            suited_to_table(None, self.data)
            return Loaded(plan, None, self.data, Record(data=DataInfo(fingerprint=self.data.fingerprint)))
        checkpoint = self.checkpoint
        loaded = Loaded.of(plan, self.candidates[0], self.data_for_model())
        loaded.record.data.fingerprint = self.data.fingerprint
        if checkpoint.other_keys:
            others = ", ".join(checkpoint.other_keys)
            loaded.record.checkpoint.choices.insert(0, f"weights {checkpoint.key!r}; --weights picks {others}")
        if checkpoint.from_zoo and checkpoint.entries.get("run"):
            loaded.record.run = RunInfo(**checkpoint.entries["run"])
        as_trained = checkpoint.entries.get("architecture"), jsonable(checkpoint.model_args)
        if self.initial_checkpoint is not None:
            loaded.began_from(tidied(self.initial_checkpoint.weights)[0], str(plan.init))
        elif loaded.record.run and (plan.architecture, plan.model_args) == as_trained:
            loaded.initial = partial(from_seed, checkpoint)
        return loaded


def in_form(data: Data, model: nn.Module, tokenizer: Any, max_tokens: int | None) -> Data:
    """Tokens for text, and only the fields that the model takes. `tokenizer` is one, or its name, or None."""
    if isinstance(model, Estimator):
        return model.applied_to(data)
    config = transformers_config(model)
    _check_problem_type(config)
    tokenizer = getattr(model, "tokenizer", None) if tokenizer is None else tokenizer
    if isinstance(data.train.source, Texts) and tokenizer is not None:
        tokenizer = load_tokenizer(tokenizer) if isinstance(tokenizer, str) else tokenizer
        data = tokenized(data, tokenizer, max_tokens, most_tokens(model))
    return in_models_form(data, model)


def _check_problem_type(config: Any) -> None:
    kind = getattr(config, "problem_type", None)
    if kind == "regression":
        raise InputError(
            "its config says that it was trained for regression, by squared error, so its outputs are no logits. "
            "Give a module that returns logits, such as 10 * (output - 0.5) for a threshold of 0.5."
        )
    if kind == "multi_label_classification" and config.num_labels > 1:
        raise InputError(
            "its config says that it is a multi-label model, which is not supported. "
            "Give a model with one label an example."
        )
