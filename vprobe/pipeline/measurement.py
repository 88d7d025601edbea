"""A model and its data become a record, with only that work done which no stored record has."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch

from vprobe.data.split import Data
from vprobe.errors import InputError
from vprobe.measures.subject import Subject
from vprobe.models.classifier import Classifier
from vprobe.models.feeding import with_least_padding
from vprobe.pipeline.doubts import doubts_about
from vprobe.pipeline.options import MeasureOptions
from vprobe.pipeline.stand_ins import own_stand_ins
from vprobe.pipeline.store import Store
from vprobe.plans.loading import Loaded
from vprobe.records.estimate import Answers
from vprobe.records.identity import Identity
from vprobe.records.record import Fit, HeadFit, Record
from vprobe.runtime import hardware
from vprobe.runtime.devices import choose_device
from vprobe.runtime.progress import log, stage, track
from vprobe.runtime.randomness import seeded
from vprobe.training.heads import new_head_fit


@contextmanager
def plain_float32(device: torch.device) -> Iterator[None]:
    """Undo whatever the caller has turned on: inference mode, autocast or TF32."""
    with torch.inference_mode(False), torch.autocast(device.type, enabled=False), hardware.full_float32():
        yield


class Measurement:
    """`load` is called only if something has to be computed."""

    def __init__(self, identity: Identity, load: Callable[[], Loaded], options: MeasureOptions) -> None:
        self.identity = identity
        self.options = options
        self.device = choose_device(options.device)
        self._load = load

    def run(self, label: Callable[[Record], Record], store: Store | None = None) -> Record:
        """The record with all that the options ask for. With a store, it is saved after each new value.

        `label` sets what may change while the numbers do not: names, hyperparameters and the origin.
        """
        options = self.options
        known = store.records_of(self.identity) if store else {}
        save = store.save if store else lambda _: None
        with plain_float32(self.device):
            record = label(self._continued(known, store) if known and store else self._new_record())
            for measure in track(options.chosen, "measures", len(options.chosen)):
                stored = options.stored_estimate(measure, list(known.values()))
                with stage(measure.name):
                    estimate = stored or measure.compute(self.subject, options.settings.get(measure.name, {}))
                record.measures[measure.name] = estimate
                if stored is None:
                    save(record)
                    log.info(f"{measure.name} = {' '.join(estimate.cells())}".rstrip())
            for name in options.heads:
                record.heads[name] = options.stored_head(name, list(known.values())) or self._new_head(name)
            save(record)
        return record

    @cached_property
    def loaded(self) -> Loaded:
        """What `load` gave."""
        with stage("loading the model"):
            loaded = self._load()
        if len(loaded.data.train.labels.unique()) < 2:
            raise InputError("the training data has one class. A classifier needs two or more.")
        return loaded

    @cached_property
    def classifier(self) -> Classifier | None:
        """The model as an encoder and a head; None for stored embeddings."""
        network, train = self.loaded.network, self.loaded.data.train
        if network is None:
            return None
        with seeded("example inputs"):
            positions = torch.linspace(0, len(train) - 1, min(5, len(train))).long()
            example = train.read(train.by_length(positions), self.device)
            classes = int(train.labels.max()) + 1
            classifier = Classifier(network.model, example, self.loaded.plan.head, classes, network.fixed_weights)
        classifier.batch.examples = self.options.batch_size or classifier.batch.examples
        return classifier

    @cached_property
    def data(self) -> Data:
        """The data as the model gets it."""
        classifier = self.classifier
        with seeded("example inputs"):
            return with_least_padding(self.loaded.data, classifier) if classifier else self.loaded.data

    @cached_property
    def subject(self) -> Subject:
        """What the measures see."""
        options, plan = self.options, self.loaded.plan
        return Subject(
            self.classifier,
            self.data.train,
            self.device,
            options.seed,
            options.quick,
            sample_size=options.sample,
            initial_model=self.loaded.initial,
            own_stand_ins=own_stand_ins(options.stand_ins, self.data, plan, options.reader),
        )

    def _continued(self, known: dict[Path, Record], store: Store) -> Record:
        """A stored record. It keeps its measures only if it is the one that is about to be written."""
        path, first = next(iter(known.items()))
        log.info(f"{first.checkpoint.path}: already measured with these weights and data; skipping what is there")
        measures = dict(first.measures) if path == store.path else {}
        record = replace(first, measures=measures, heads=dict(first.heads), identity=self.identity)
        if record.test and not record.test_answers:
            _, record.test_answers = self._test_results()
        return record

    def description(self) -> Record:
        """What is known before the model is run on the data."""
        subject, data, record = self.subject, self.data, self.loaded.record
        record = replace(
            record, quick=subject.quick or bool(subject.sample_size), seed=subject.seed, identity=self.identity
        )
        record.environment = hardware.describe(self.device)
        record.data.train_size = len(data.train)
        record.data.test_size = len(data.test) if data.test else None
        record.data.left_over = data.left_over
        record.data.classes = len(data.train.labels.unique())
        record.data.preprocess = data.train.preprocess.to_dict() if data.train.source.raw_images else None
        record.notes = [*record.notes, *data.notes]
        return record

    def _new_record(self) -> Record:
        """Everything but the measures."""
        subject, data, record = self.subject, self.data, self.description()
        if self.classifier is None:
            record.checkpoint.representation_size = subject.features.shape[1]
            return record
        features = self.classifier.example_features
        record.checkpoint.head = self.classifier.head_name
        record.checkpoint.representation_size = None if features is None else features.shape[1]
        record.train = subject.fit()
        record.train_answers = Answers.of(subject.outcomes.correct.cpu(), self.identity.train)
        if data.test is not None:
            record.test, record.test_answers = self._test_results()
        record.notes[:0] = doubts_about(subject, data.class_names)
        return record

    def _test_results(self) -> tuple[Fit, Answers]:
        outcomes = self._test_subject.outcomes
        return outcomes.fit(), Answers.of(outcomes.correct.cpu(), str(self.identity.test))

    @cached_property
    def _test_subject(self) -> Subject:
        if self.data.test is None:
            raise InputError(f"a new head is judged on test data, and {self.data.name} has none. Add a test split.")
        return Subject(self.classifier, self.data.test, self.device, self.options.seed, is_trained_on=False)

    def _new_head(self, name: str) -> HeadFit:
        head, test, labels = self.options.heads[name], self._test_subject, None
        if head.data is not None:
            other = self.options.reader.read(head.data)
            if other.test is None or len(other.test) != len(test):
                raise InputError(f"{head.data} must label the same examples as the model's own data. Choose another.")
            labels = other.train.labels[self.subject.train.rows], other.test.labels
        return replace(new_head_fit(self.subject, test, head, labels), settings=self.options.head_settings(name))
