"""Measure a checkpoint file, on data that is named."""

import re
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path

from vprobe.checkpoints.contents import SUFFIXES, Checkpoint, read_checkpoint
from vprobe.checkpoints.hub import PREFIX, locate, with_hub_prefix
from vprobe.checkpoints.initial import from_seed
from vprobe.checkpoints.pretrained import tokenizer_source
from vprobe.checkpoints.recognition import Candidate, candidates
from vprobe.checkpoints.tidying import tidied
from vprobe.data.reader import training_data
from vprobe.data.split import Data
from vprobe.data.text import Texts, tokenizer_files
from vprobe.errors import InputError, UsageError, naming
from vprobe.files import digest, located
from vprobe.measures.registry import requested
from vprobe.models.fingerprint import model_digest
from vprobe.notes import Note
from vprobe.pipeline.measurement import Loaded, Measurement
from vprobe.pipeline.preparing import prepared
from vprobe.pipeline.request import Request
from vprobe.pipeline.store import Store
from vprobe.records.identity import FileMark, Identity, Origin
from vprobe.records.record import CheckpointInfo, DataInfo, Record, RunInfo
from vprobe.runtime.hardware import full_float32
from vprobe.usercode import files_behind, import_file, load_callable

CHANGED_DATA = "{} has changed since the model was trained on it. Restore it"


class NoData(UsageError):
    """Among several checkpoints, others may describe their own data."""


class OnDisk(Measurement):
    """With no `source`, the data is stored embeddings."""

    def __init__(self, source: str | None, request: Request) -> None:
        super().__init__(request)
        for plugin in request.plugins:
            import_file(plugin)
        self.name = source or str(request.data)
        self.place = digest(self.name if self.name.startswith(PREFIX) else str(located(Path(self.name))), 16)
        no_model = Checkpoint(Path(self.name), {}, key="")
        self.checkpoint = read_checkpoint(locate(source), request.weights, request.trust_code) if source else no_model

    @cached_property
    def data(self) -> Data:
        """The data before any preprocessing is chosen."""
        request, own = self.request, self.checkpoint.entries["data"] if self.checkpoint.from_zoo else {}
        if (name := request.data or own.get("name")) is None:
            raise NoData(f"{self.name} does not say what it was trained on. Give --data NAME or --data PATH.")
        columns = request.label, request.text
        size = request.train_size or own.get("train_size")
        data = training_data(name, request.data_dir, size, request.train_indices, own.get("label_noise", 0), columns)
        is_own = not (request.data or request.train_size or request.train_indices)
        if is_own and own.get("fingerprint") not in (None, data.fingerprint):
            raise InputError(f"{CHANGED_DATA.format(name)}, or name other data with --data.")
        return data

    @cached_property
    def candidates(self) -> list[Candidate]:
        """The models that take the weights."""
        return candidates(self.checkpoint, self.request.arch, self.request.model, self.request.model_args)

    @cached_property
    def init(self) -> Checkpoint | None:
        """The file of --init."""
        if self.request.init is None:
            return None
        return read_checkpoint(locate(with_hub_prefix(self.request.init, SUFFIXES)), None, self.request.trust_code)

    @cached_property
    def tokenizer(self) -> str | None:
        """Its name or path, if the data is text."""
        if not isinstance(self.data.train.source, Texts):
            return None
        return self.request.tokenizer or tokenizer_source(self.checkpoint)

    @cached_property
    def code(self) -> list[FileMark]:
        """The files of the user's model and of the tokenizer, with those that they import."""
        references = [name for name in (self.request.model, self.tokenizer) if name and self.checkpoint.weights]
        files = list(self.checkpoint.class_files)
        for name in references:
            if ".py:" in name:
                load_callable(name)
            files += files_behind(Path(name.rpartition(":")[0])) if ".py:" in name else tokenizer_files(Path(name))
        return list(map(FileMark.of, files))

    def identify(self) -> Identity:
        """A user's model is built first, since its code may read anything, and so is an adapter's base."""
        request, checkpoint = self.request, self.checkpoint
        built = None
        if checkpoint.weights and (request.model or checkpoint.is_adapter):
            built = (request.model or "").rpartition(":")[2], model_digest(self.candidates[0].model)
        stated = checkpoint.key, checkpoint.config, asdict(checkpoint.stated)
        tokens = None if self.tokenizer is None or Path(self.tokenizer).is_dir() else Path(self.tokenizer).name
        code = [mark.sha256 for mark in self.code]
        names = self.data.class_names, self.data.label_names
        classes = (request.given.classes, names) if request.given.classes or checkpoint.stated.classes else None
        model = digest([stated, request.model_args, built, code, classes, tokens, request.max_tokens])
        start = [self.init.sha256] if self.init else []
        options = digest([request.arch, request.head, asdict(request.given), names, *start])
        return Identity(checkpoint.sha256, model, *self.data.fingerprints, options, request.quick, request.seed)

    def load(self) -> Loaded:
        """Settle by the data what the checkpoint leaves open."""
        request, checkpoint = self.request, self.checkpoint
        record = Record(data=DataInfo(self.data.name, fingerprint=self.data.fingerprint), notes=list(checkpoint.notes))
        if not checkpoint.weights:
            return Loaded(None, self.data, record)
        chosen = prepared(self.candidates, self.data, checkpoint.stated, request, self.tokenizer, self.device)
        about = CheckpointInfo(None, checkpoint.sha256, chosen.candidate.name, checkpoint.key, choices=chosen.remarks)
        if checkpoint.other_keys:
            about.choices.insert(0, f"weights {checkpoint.key!r}; --weights picks {', '.join(checkpoint.other_keys)}")
        record.checkpoint, record.notes = about, record.notes + [Note("undecided", doubt) for doubt in chosen.doubts]
        record.run = RunInfo(**run) if checkpoint.from_zoo and (run := checkpoint.entries.get("run")) else None
        loaded = Loaded(chosen.candidate.model, chosen.data, record, fixed_weights=chosen.candidate.fixed_weights)
        if self.init is not None:
            loaded.began_from(tidied(self.init.weights)[0], str(request.init))
        elif record.run and not (request.model or request.arch or request.model_args):
            loaded.initial = partial(from_seed, checkpoint)
        return loaded

    def label(self, record: Record, store: Store | None) -> None:
        """The time is renewed even if no value is, since these weights, code and data are the present ones."""
        record.checkpoint = replace(record.checkpoint, path=self.name)
        added = (
            record.origin.hparams if record.origin and record.origin.place == self.place else {}
        ) | self.request.hparams
        record.data, record.hparams = replace(record.data, name=self.data.name), self.checkpoint.hparams | added
        folder = store.path.parent if store else Path()
        weights = [mark.seen_from(folder) for mark in self.checkpoint.files if not self.name.startswith(PREFIX)]
        code = [mark.seen_from(folder) for mark in self.code]
        record.origin = Origin(self.place, datetime.now(UTC).isoformat(timespec="microseconds"), weights, code, added)


def measure_file(source: str | None, request: Request) -> tuple[Record, Path]:
    """The record, and its file, whose name holds hashes of the path, of the identity and of any settings."""
    with naming(source or request.data):
        measurement = OnDisk(source, request)
        stem = re.sub(r"[^\w.=-]+", "_", Path(measurement.name).stem)[:80].lstrip(".")
        key = digest(asdict(measurement.identity), 10)
        tail = f"-{digest(request.settings, 4)}" if request.settings else ""
        store = Store(request.out / f"{stem}-{measurement.place[:6]}-{key}{tail}.json", f"*-{key}*.json")
        record = measurement.run(store)
        if request.scores:
            _save_scores(measurement, record, request.out / "scores" / store.path.stem)
    return record, store.path


def _save_scores(measurement: OnDisk, record: Record, stem: Path) -> None:
    """Records hold no scores, so a stored V-minimality is computed again."""
    from vprobe.pipeline.scores import save_example_scores

    [measure] = requested("v_minimality")
    estimate = record.measures.get(measure.name)
    if estimate is None or estimate.scores is None:
        with full_float32():
            estimate = measure.compute(measurement.subject, measurement.request.settings.get(measure.name, {}))
    save_example_scores(estimate, measurement.subject.train, measurement.loaded.data.class_names, stem)
