"""A model and its data become a record, with only that work done which no stored record has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from vprobe.checkpoints.initial import from_weights
from vprobe.data.reader import load_once
from vprobe.data.split import Data
from vprobe.errors import InputError, listed
from vprobe.measures.subject import Subject, fit_of
from vprobe.models.classifier import Classifier
from vprobe.models.feeding import with_least_padding
from vprobe.notes import Note
from vprobe.pipeline.doubts import doubts_about
from vprobe.pipeline.request import Request
from vprobe.pipeline.stand_ins import own_stand_ins
from vprobe.pipeline.store import Store, is_of
from vprobe.records.estimate import Answers
from vprobe.records.identity import Identity
from vprobe.records.record import DataInfo, Fit, HeadFit, Record
from vprobe.runtime import hardware
from vprobe.runtime.progress import log, stage, track
from vprobe.runtime.randomness import seeded
from vprobe.training.heads import new_head_fit


@dataclass
class Loaded:
    """A model, or None for stored embeddings; its preprocessed data; and a record of what is known so far."""

    model: nn.Module | None
    data: Data
    record: Record
    initial: Callable[[], nn.Module] | None = None
    fixed_weights: bool = False

    def began_from(self, weights: Mapping[str, Tensor], origin: str) -> None:
        """Take the user's word for the initial weights."""
        assert self.model is not None
        start, lacking = from_weights(self.model, weights, origin)
        self.initial = lambda: start
        rest = f", but for {listed(lacking)}, which count as unchanged" if lacking else ""
        self.record.checkpoint.choices.append(f"initial weights from {origin}{rest}")
        if len(layers := dict.fromkeys(name.rpartition(".")[0] for name in lacking)) > 1:
            self.record.notes.append(
                Note("partial_init", f"{origin} lacks the layers {listed(layers)}, so they add no distance")
            )


class Measurement(ABC):
    """Subclasses say where the model and the data come from. Each is loaded when it is first needed."""

    def __init__(self, request: Request) -> None:
        self.request, self.device = request, hardware.choose_device(request.device)

    @abstractmethod
    def identify(self) -> Identity:
        """All that the record's numbers will depend on."""

    @abstractmethod
    def load(self) -> Loaded:
        """Build the model, and prepare the data for it."""

    @abstractmethod
    def label(self, record: Record, store: Store | None) -> None:
        """Set what may change while the numbers do not: names, hyperparameters and the origin."""

    @cached_property
    def identity(self) -> Identity:
        """What `identify` gave."""
        with stage("hashing the model and the data"):
            return self.identify()

    @cached_property
    def loaded(self) -> Loaded:
        """What `load` gave."""
        with stage("working out the model and its inputs"):
            return self.load()

    @cached_property
    def subject(self) -> Subject:
        """What the measures see."""
        model, train, request = self.loaded.model, self.loaded.data.train, self.request
        if len(train.labels.unique()) < 2:
            raise InputError("the training data has one class. A classifier needs two or more.")
        if model is None:
            return Subject(None, train, self.device, request.seed, request.quick)
        with seeded("example inputs"):
            positions = torch.linspace(0, len(train) - 1, min(5, len(train))).long()
            example = train.read(train.by_length(positions), self.device)
            classes = int(train.labels.max()) + 1
            classifier = Classifier(model, example, request.head, classes, self.loaded.fixed_weights)
            self.loaded.data = with_least_padding(self.loaded.data, classifier)
        subject = Subject(classifier, self.loaded.data.train, self.device, request.seed, request.quick)
        subject.initial_model = self.loaded.initial
        subject.own_stand_ins = own_stand_ins(request.stand_ins, self.loaded.data, (request.label, request.text))
        return subject

    def run(self, store: Store | None = None) -> Record:
        """The record with all that was requested. With a store, it is saved after each new value."""
        stored = {} if store is None else store.records()
        known = [record for record in stored.values() if is_of(record, self.identity)]
        with torch.inference_mode(False), torch.autocast(self.device.type, enabled=False), hardware.full_float32():
            record = replace(known[0], measures={}, heads=dict(known[0].heads)) if known else self._begin()
            if store and known and stored.get(store.path) is known[0]:
                record.measures |= known[0].measures
            if record.test and not record.test_answers:  # A zoo's record from release 0.1.
                _, record.test_answers = self._test_results()
            record.identity = self.identity
            self.label(record, store)
            if known:
                log.info(
                    f"{record.checkpoint.path}: already measured with these weights and data; skipping what is there"
                )
            self._complete(record, known, store.save if store else lambda _: None)
        return record

    def _complete(self, record: Record, known: list[Record], save: Callable[[Record], None]) -> None:
        request = self.request
        for measure in track(request.chosen, "measures", len(request.chosen)):
            if found := request.stored_estimate(measure, known):
                record.measures[measure.name] = found
                continue
            with stage(measure.name):
                found = measure.compute(self.subject, request.settings.get(measure.name, {}))
            record.measures[measure.name] = found
            save(record)
            if request.prints_values:
                log.info(f"{measure.name} = {' '.join(found.cells())}".rstrip())
        for name in request.heads:
            record.heads[name] = request.stored_head(name, known) or self._new_head(name)
        save(record)

    def _begin(self) -> Record:
        """Everything but the measures."""
        subject, data, record = self.subject, self.loaded.data, self.loaded.record
        record.quick, record.seed, record.environment = subject.quick, subject.seed, hardware.describe(self.device)
        preprocess = data.train.preprocess.to_dict() if data.train.source.raw_images else None
        sizes = len(data.train), len(data.test) if data.test else None, len(data.train.labels.unique())
        record.data = DataInfo(record.data.name, *sizes, record.data.fingerprint, preprocess)
        record.notes += data.notes
        if not subject.has_model:
            record.checkpoint.representation_size = subject.features.shape[1]
            return record
        classifier = subject.classifier
        needed = max(int(split.labels.max()) + 1 for split in (data.train, data.test) if split is not None)
        if needed > classifier.classes:
            raise InputError(
                f"the head has {classifier.classes} classes and the data has {needed}. Give the model's data."
            )
        z = classifier.example_features
        record.checkpoint.head = classifier.head_name
        record.checkpoint.representation_size = None if z is None else z.shape[1]
        record.train = subject.fit()
        if data.test is not None:
            record.test, record.test_answers = self._test_results()
        record.notes[:0] = doubts_about(subject, data.class_names)
        return record

    def _test_results(self) -> tuple[Fit, Answers]:
        _, logits = self._test_subject.encode(keep_features=False)
        labels = self._test_subject.labels
        return fit_of(logits, labels), Answers.of((logits.argmax(1) == labels).cpu(), str(self.identity.test))

    @cached_property
    def _test_subject(self) -> Subject:
        subject, data = self.subject, self.loaded.data
        if data.test is None:
            raise InputError(f"a new head is judged on test data, and {data.name} has none. Add a test split.")
        return Subject(subject.classifier if subject.has_model else None, data.test, self.device, subject.seed)

    def _new_head(self, name: str) -> HeadFit:
        head, test, labels = self.request.heads[name], self._test_subject, None
        if head.data is not None:
            other = load_once(head.data, self.request.data_dir)
            if other.test is None or len(other.test) != len(test):
                raise InputError(f"{head.data} must label the same examples as the model's own data. Choose another.")
            labels = other.train.labels[self.subject.train.rows], other.test.labels
        return replace(new_head_fit(self.subject, test, head, labels), settings=self.request.head_settings(name))
