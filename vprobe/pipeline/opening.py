"""The models that `rank` and `assess` are given. Paths and objects differ only here, where they are opened."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from vprobe.cache import Cache
from vprobe.errors import InputError, UsageError, blaming, unknown
from vprobe.groups.identifiers import by_column
from vprobe.pipeline.in_memory import HeldData, check_tokenizer
from vprobe.pipeline.options import RunOptions
from vprobe.pipeline.stand_ins import is_own
from vprobe.plans.loading import Loaded, PlanFiles
from vprobe.plans.resolving import OnError, Resolver
from vprobe.plans.stating import Flags, plan_of_flags
from vprobe.records.identity import Identity
from vprobe.runtime.hardware import plain_torch

T = TypeVar("T")
# Loading a small network takes as long as a round of its race, so networks with so many weights in all stay loaded.
MOST_KEPT_WEIGHTS = 2**24


@dataclass(frozen=True)
class ModelRef:
    """A model that is loaded whenever it is needed, so that only one large model is in memory at a time.

    `columns` are those of a table that any model of the call takes. All get stand-ins with all of those.
    `refit` is the user's function that trains such a model on other examples.
    """

    name: str
    hparams: dict[str, Any]
    load: Callable[[], Loaded]
    columns: tuple[str, ...] = ()
    refit: Callable[[Any, Any], Any] | None = None

    def load_for_answering(self) -> Loaded:
        """The model, with the columns that all models of the call share in its data. Embeddings are refused."""
        loaded = self.load()
        if loaded.model is None:
            raise InputError("these are stored embeddings, which make no predictions. Give a model.")
        if not self.columns:
            return loaded
        train = replace(loaded.data.train, inputs=loaded.data.train.inputs.with_columns(self.columns))
        identity = replace(loaded.identity, train=train.fingerprint)
        return replace(loaded, data=replace(loaded.data, train=train), identity=identity)


@plain_torch()
def open_models(
    models: list[Any] | Mapping[Any, Any],
    train: Any,
    flags: Flags | None,
    tokenizer: Any,
    options: RunOptions,
    on_error: OnError | None = None,
) -> list[ModelRef]:
    """A reference to each model that can be opened: from a list of paths, or from objects by their names."""
    if isinstance(models, Mapping):
        refs = _of_objects(models, train, flags, tokenizer, options, on_error)
    else:
        refs = _of_paths(list(map(os.fspath, models)), train, flags, tokenizer, options, on_error)
    columns = tuple({name for ref in refs for name in ref.columns})
    return [replace(ref, columns=columns) for ref in refs]


def open_one(model: Any, train: Any, flags: Flags | None, tokenizer: Any, options: RunOptions) -> ModelRef:
    """A reference to one model, which is an object or the path of one checkpoint."""
    name = getattr(model, "__name__", type(model).__name__)
    given = [model] if isinstance(model, str | os.PathLike) else {name: model}
    ref, *others = open_models(given, train, flags, tokenizer, options)
    if others:
        raise InputError(
            f"{model}: it holds {1 + len(others)} checkpoints. Give one of them, or use `vprobe rank` to choose."
        )
    return ref


def _of_paths(
    paths: list[str], data: Any, flags: Flags | None, tokenizer: Any, options: RunOptions, on_error: OnError | None
) -> list[ModelRef]:
    if not isinstance(data, str | os.PathLike | None):
        raise UsageError(
            "with checkpoint files, the data must be a name or a path too. Give that, or load the models and pass "
            "them as objects."
        )
    if tokenizer is not None:
        raise UsageError('checkpoint files take a tokenizer by name. Give flags={"tokenizer": NAME}.')

    kept: dict[str, Loaded] = {}

    def load(plan: Any) -> Loaded:
        loaded = kept.get(plan.name) or PlanFiles(plan, options.reader).load(options.chosen_device, options.batch_size)
        if _are_small_enough_to_keep([*kept.values(), loaded]):
            kept[plan.name] = loaded
        return loaded

    plans = Resolver(plan_of_flags(data, flags), options.reader, options.chosen_device, on_error).plans(paths)
    return [
        ModelRef(
            plan.name, plan.hparams or {}, partial(load, plan), plan.training_data(options.reader).train.inputs.columns
        )
        for plan in plans
    ]


def _are_small_enough_to_keep(models: list[Loaded]) -> bool:
    """Whether these are small networks of raw images, which hold no copy of the data."""
    sizes = [each.model.parameters if each.model and each.plan.preprocess else 0 for each in models]
    return all(sizes) and sum(sizes) <= MOST_KEPT_WEIGHTS


def _of_objects(
    models: Mapping[Any, Any],
    train: Any,
    flags: Flags | None,
    tokenizer: Any,
    options: RunOptions,
    on_error: OnError | None,
) -> list[ModelRef]:
    if isinstance(train, str | os.PathLike):
        raise UsageError(
            "a model in memory takes its data as Python objects, already preprocessed. Give a pair (inputs, labels), "
            "a Dataset or a DataLoader."
        )
    if flags:
        raise UsageError("flags describe checkpoint files, and these models are in memory. Leave the flags out.")
    check_tokenizer(tokenizer, models.values())
    held, refs = HeldData(train, tokenizer=tokenizer, groups=options.reader.groups), []
    for name, model in models.items():
        with blaming(str(name), on_error):
            columns = held.data_for(model).train.inputs.columns
            refs.append(ModelRef(str(name), {}, partial(held.load, model, options), columns))
    return refs


def with_refits(refs: list[ModelRef], refit: Any) -> list[ModelRef]:
    """The references with the user's functions that train them again: by their names, or one for the only model."""
    if refit is None:
        return refs
    by_name = {str(name): each for name, each in refit.items()} if isinstance(refit, Mapping) else {refs[0].name: refit}
    if not all(map(callable, by_name.values())) or (len(refs) > 1 and not isinstance(refit, Mapping)):
        raise UsageError("refit is a function of (inputs, labels). For several models, give a dict of one for each.")
    if strangers := by_name.keys() - {ref.name for ref in refs}:
        raise UsageError(f"refit: {unknown('model', min(strangers), [ref.name for ref in refs])}")
    return [replace(ref, refit=by_name.get(ref.name)) for ref in refs]


class AnswerCache(Generic[T]):
    """What a checkpoint has answered, kept on disk for as long as it has the same identity and the same logits.

    Nothing is kept of a model in memory, or with a user's own stand-ins, validation set, groups or refit, which may
    have changed unseen.
    """

    def __init__(self, name: str, kind: Any) -> None:
        self._cache: Cache[tuple[Identity, T]] = Cache(name, tuple[Identity, kind])

    def get(self, ref: ModelRef, loaded: Loaded, options: RunOptions, *about: object) -> T | None:
        """The stored value, if there is one that still holds. `about` is whatever else it depends on."""
        key = self._key(ref, loaded, options, about)
        stored = self._cache.get(key) if key else None
        if stored is None:
            return None
        identity, value = stored
        return value if identity == replace(loaded.identity, test=None) else None

    def put(self, value: T, ref: ModelRef, loaded: Loaded, options: RunOptions, *about: object) -> None:
        """Store a value."""
        if key := self._key(ref, loaded, options, about):
            self._cache.put(key, (replace(loaded.identity, test=None), value))

    def _key(self, ref: ModelRef, loaded: Loaded, options: RunOptions, about: object) -> list[object] | None:
        has_own_data = is_own(options.stand_ins) or options.validation is not None or options.groups is not None
        if loaded.plan.checkpoint is None or ref.refit or has_own_data:
            return None
        inputs = loaded.data.train.inputs
        ids = [by_column(name).names_in(inputs) for name in loaded.unused_columns]
        data = (
            loaded.data.left_over,
            inputs.exact_hash,
            loaded.record.notes,
            [list(each) for each in ids if each is not None],
        )
        chosen = options.stand_ins, options.evidence, options.time_limit, options.quick, options.seed
        return [replace(loaded.identity, test=None).key, data, chosen, about]
