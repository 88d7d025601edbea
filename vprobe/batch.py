"""Measure checkpoint files into a folder of records, doing only what no record there has yet."""

import re
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch

from vprobe.checkpoints.choosing import settle
from vprobe.checkpoints.contents import Checkpoint, locate, read_checkpoint, sha256_of
from vprobe.checkpoints.recognition import candidates
from vprobe.data.labels import with_label_noise
from vprobe.data.loading import known_name, load_once, training_part
from vprobe.data.preprocess import parse_normalization
from vprobe.data.split import Data
from vprobe.errors import InputError, UsageError, brief
from vprobe.measurement import add_measures, begin_record, is_measured, subject_of
from vprobe.measures.registry import requested
from vprobe.measures.subject import Subject
from vprobe.records import NewerFormat, Record, RunInfo
from vprobe.runtime.files import digest, file_sha256
from vprobe.runtime.hardware import choose_device
from vprobe.runtime.progress import tell
from vprobe.runtime.usercode import code_sha256, import_file
from vprobe.training import heads


class NoData(UsageError):
    """Among several checkpoints, others may describe their own data."""


@dataclass(frozen=True)
class Request:
    """The options of `vprobe measure`. It can be pickled, to be sent to a worker."""

    data: str | None = None
    data_dir: str | None = None
    train_size: int | None = None
    train_indices: Path | None = None
    normalize: str | None = None
    input_size: int | None = None
    arch: str | None = None
    model: str | None = None
    model_args: dict[str, Any] | None = None
    head: str | None = None
    weights: str | None = None
    trust_code: bool = False
    measures: str | list[str] | None = None
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    heads: dict[str, dict[str, Any]] = field(default_factory=dict)
    plugins: tuple[Path, ...] = ()
    scores: bool = False
    quick: bool = False
    seed: int = 0
    device: str | None = None
    out: Path = Path("results")


class Opened:
    """One checkpoint with its data. Each part is read when first needed. With no `source`, the data is embeddings."""

    def __init__(self, source: str | None, request: Request) -> None:
        self.source, self.request = source, request
        self.device = choose_device(request.device)
        for plugin in request.plugins:
            import_file(plugin)

    @cached_property
    def checkpoint(self) -> Checkpoint | None:
        if self.source is None:
            return None
        return read_checkpoint(locate(self.source), self.request.weights, self.request.trust_code)

    @cached_property
    def sha256(self) -> str | None:
        return None if self.checkpoint is None else sha256_of(self.checkpoint.path)

    @cached_property
    def given_data(self) -> tuple[Data, str]:
        """The data before any preprocessing is chosen, and its fingerprint."""
        request = self.request
        own = self.checkpoint.entries["data"] if self.checkpoint is not None and self.checkpoint.from_zoo else {}
        name = request.data or own.get("name")
        if name is None:
            raise NoData(f"{self.source} does not say what it was trained on. Give --data NAME or --data PATH.")
        size = request.train_size or own.get("train_size")
        indices = request.train_indices and (request.train_indices, file_sha256(request.train_indices))
        return _training_data(known_name(name) or name, request.data_dir, size, indices, own.get("label_noise", 0))

    @cached_property
    def prepared(self) -> tuple[Subject, Data, str | None, list[str]]:
        """The subject, its data, the architecture's name, and what was chosen on the way."""
        request, checkpoint, (data, _) = self.request, self.checkpoint, self.given_data
        model, name, choices = None, None, []
        if checkpoint is not None:
            statistics = None if request.normalize is None else parse_normalization(request.normalize)
            found = candidates(checkpoint, request.arch, request.model, request.model_args)
            settled = settle(checkpoint, found, data, self.device, statistics, request.input_size)
            model, name, data, choices = settled.candidate.model, settled.candidate.name, settled.data, settled.choices
            if checkpoint.other_keys:
                choices.insert(0, f"weights {checkpoint.key!r}; --weights picks {', '.join(checkpoint.other_keys)}")
        return (
            subject_of(model, data.train, request.head, request.quick, request.seed, self.device),
            data,
            name,
            choices,
        )

    def key(self) -> str:
        """A hash of everything but the measures' settings that a record's values depend on."""
        names = ("normalize", "input_size", "arch", "model_args", "head", "quick", "seed")
        code = self.request.model and (self.request.model.rpartition(":")[2], code_sha256(self.request.model))
        stored = self.checkpoint and (self.checkpoint.key, self.checkpoint.config)
        return digest([self.sha256, stored, self.given_data[1], code, [getattr(self.request, n) for n in names]], 10)

    def new_record(self) -> Record:
        subject, data, architecture, choices = self.prepared
        record = begin_record(subject, data.train, data.test)
        record.checkpoint = replace(record.checkpoint, sha256=self.sha256, architecture=architecture, choices=choices)
        preprocess = asdict(data.train.preprocess) if data.train.source.raw_images else None
        record.data = replace(record.data, name=data.name, fingerprint=self.given_data[1], preprocess=preprocess)
        record.warnings += data.notes
        if self.checkpoint is not None:
            record.checkpoint.weights = self.checkpoint.key
            record.warnings += self.checkpoint.notes
            record.run = RunInfo(**self.checkpoint.entries["run"]) if self.checkpoint.from_zoo else None
        return record

    def complete(self, record: Record, path: Path) -> None:
        """Add what is missing, saving after each addition."""
        request = self.request
        record.checkpoint.path = self.source or request.data
        record.hparams = {} if self.checkpoint is None else self.checkpoint.hparams
        for entry in requested(request.measures, request.settings):
            if not is_measured(record, entry, request.settings):
                add_measures(record, self.prepared[0], [entry], request.settings)
                record.save(path)
        for name, options in request.heads.items():
            if name not in record.heads:
                record.heads[name] = self._new_head(**options)
        record.save(path)

    @cached_property
    def _test_subject(self) -> Subject:
        subject, data, *_ = self.prepared
        if data.test is None:
            raise InputError(f"a new head is judged on test data, and {data.name} has none. Add a test split.")
        return Subject(subject.classifier if subject.has_model else None, data.test, self.device, subject.seed)

    def _new_head(self, data: str | None = None, **options: Any) -> Any:
        subject, test, labels = self.prepared[0], self._test_subject, None
        if data is not None:
            other = load_once(data, self.request.data_dir)
            if other.test is None or len(other.test) != len(test):
                raise InputError(f"{data} must label the same examples as the model's own data. Choose another.")
            labels = other.train.labels[subject.train.rows], other.test.labels
        return heads.new_head_fit(subject, test, labels, **options)


def measure_file(source: str | None, request: Request) -> tuple[Record, Path]:
    """The record, and its file. The name holds hashes of the path, of `Opened.key` and of any settings."""
    try:
        opened = Opened(source, request)
        origin = source or str(request.data)
        stem = re.sub(r"[^\w.=-]+", "_", Path(origin).stem)[:80].lstrip(".")
        place = digest(origin if origin.startswith("hf-hub:") else str(Path(origin).resolve()), 6)
        key, tail = opened.key(), f"-{digest(request.settings, 4)}" if request.settings else ""
        path = request.out / f"{stem}-{place}-{key}{tail}.json"
        record = _earlier(path, key, request)
        if record is not None:
            tell(f"{origin}: already measured with these weights and data; skipping what is there")
        record = record or opened.new_record()
        opened.complete(record, path)
        if request.scores:
            from vprobe.report.examples import save_example_scores

            subject, data, *_ = opened.prepared
            if "v_minimality" not in subject.example_scores:
                requested("v_minimality")[0].compute(subject, request.settings.get("v_minimality", {}))
            save_example_scores(subject, data.class_names, request.out / "scores" / path.stem)
    except InputError as error:
        if source is None or isinstance(error, UsageError) or str(error).startswith((source, str(Path(source)))):
            raise
        raise InputError(f"{source}: {error}") from error
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise InputError(f"{source}: out of memory ({brief(error)}). Use --quick or another --device.") from error
    return record, path


def _earlier(path: Path, key: str, request: Request) -> Record | None:
    """The record at `path`, with any wanted value that a record of the same weights and data has."""
    record = None
    for file in sorted(path.parent.glob(f"*-{key}*.json"), key=lambda file: file != path):
        try:
            other = Record.load(file)
        except NewerFormat:
            raise
        except InputError:
            tell(f"warning: {file} is damaged, so its values are measured again")
            continue
        record = record or (other if file == path else replace(other, measures={}))
        for entry in requested(request.measures, request.settings):
            if is_measured(other, entry, request.settings) and not is_measured(record, entry, request.settings):
                record.measures[entry.name] = other.measures[entry.name]
    return record


@lru_cache(maxsize=1)
def _training_data(
    name: str, data_dir: str | None, size: int | None, indices: tuple[Path, str] | None, noise: float
) -> tuple[Data, str]:
    data = with_label_noise(training_part(load_once(name, data_dir), size, indices[0] if indices else None), noise)
    return data, digest([data.train.fingerprint(), data.test and data.test.fingerprint()], 16)


def check_data(request: Request) -> None:
    """Fail once, and not once a checkpoint, if the data cannot be read."""
    Opened(None, request).given_data  # noqa: B018 (reading it is the check)


def forget_data() -> None:
    """Data is read once for all the checkpoints of a command, but may change between commands."""
    load_once.cache_clear()
    _training_data.cache_clear()
