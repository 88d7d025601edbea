"""A loaded model becomes a record, with only that work done which no stored record has."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from vprobe.errors import InputError
from vprobe.measures.registry import OWN_STAND_INS
from vprobe.measures.subject import Subject
from vprobe.models.model import Model
from vprobe.models.torch_model import TorchModel
from vprobe.pipeline.options import MeasureOptions
from vprobe.pipeline.signs import signs_in
from vprobe.pipeline.store import Store
from vprobe.plans.loading import Loaded
from vprobe.records import upgrade
from vprobe.records.estimate import Answers
from vprobe.records.record import Fit, HeadFit, Record
from vprobe.runtime import hardware
from vprobe.runtime.progress import log, stage, track
from vprobe.standins.making import StandIns
from vprobe.training.heads import new_head_fit


class Measurement:
    """The measures that the options ask for, of one model. `subject` is what they see."""

    def __init__(self, loaded: Loaded, options: MeasureOptions) -> None:
        self.loaded = loaded
        self.options = options
        self.identity = replace(loaded.identity, quick=options.quick, seed=options.seed)
        self.subject = Subject(
            loaded.model,
            loaded.data.train,
            options.chosen_device,
            options.seed,
            options.quick,
            sample_size=options.sample,
            initial_model=self._initial_model if loaded.initial else None,
            stand_ins=self._stand_ins,
        )

    def run(self, label: Callable[[Record], Record], store: Store | None = None) -> Record:
        """The record with all that the options ask for. With a store, it is saved after each new value.

        `label` sets what may change while the numbers do not: names, hyperparameters and the origin.
        """
        options = self.options
        known = store.records_of(self.identity) if store else {}
        save = store.save if store else lambda _: None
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

    def _stand_ins(self, recipe: str, most: int) -> StandIns:
        options = self.options if recipe == OWN_STAND_INS else replace(self.options, stand_ins=recipe)
        return options.stand_ins_for(self.loaded, most)

    def _initial_model(self) -> Model:
        loaded = self.loaded
        assert loaded.initial is not None and loaded.model is not None
        return TorchModel(loaded.initial(), loaded.model.preparation, loaded.data.train, self.subject.device)

    def _continued(self, known: dict[Path, Record], store: Store) -> Record:
        """A stored record. It keeps its measures only if it is the one that is about to be written."""
        path, first = next(iter(known.items()))
        log.info(
            f"{first.checkpoint.path}: already measured with these weights and data, so the stored values are used"
        )
        measures = dict(first.measures) if path == store.path else {}
        data = replace(first.data, left_over=self.loaded.data.left_over)
        record = replace(first, data=data, measures=measures, heads=dict(first.heads), identity=self.identity)
        if upgrade.lacks_test_answers(record):
            _, record.test_answers = self._test_results()
        return record

    def _new_record(self) -> Record:
        """A record of everything but the measures."""
        subject, data = self.subject, self.loaded.data
        record = replace(self.loaded.record, quick=subject.quick or bool(subject.sample_size), seed=subject.seed)
        record.identity, record.environment = self.identity, hardware.describe(subject.device)
        if not subject.has_model:
            record.checkpoint.representation_size = subject.features.shape[1]
            return record
        record.train = subject.fit()
        record.train_answers = Answers.of(subject.outcomes.correct.cpu(), self.identity.train)
        if data.test is not None:
            record.test, record.test_answers = self._test_results()
        record.notes[:0] = signs_in(
            subject.predictions.cpu(), subject.train.labels, data.names_of_outputs(subject.classes)
        )
        return record

    def _test_results(self) -> tuple[Fit, Answers]:
        outcomes = self._test_subject.outcomes
        return outcomes.fit(), Answers.of(outcomes.correct.cpu(), str(self.identity.test))

    @cached_property
    def _test_subject(self) -> Subject:
        data = self.loaded.data
        if data.test is None:
            raise InputError(f"a new head is judged on test data, and {data.name} has none. Add a test split.")
        return self.subject.scoring(data.test)

    def _new_head(self, name: str) -> HeadFit:
        head, test, labels = self.options.heads[name], self._test_subject, None
        if head.data is not None:
            other = self.options.reader.read(head.data)
            if other.test is None or len(other.test) != len(test):
                raise InputError(
                    f"{head.data} must label the same examples as the model's own data. Give a data set with the same "
                    "inputs."
                )
            labels = other.train.labels[self.subject.train.rows], other.test.labels
        return replace(new_head_fit(self.subject, test, head, labels), settings=self.options.head_settings(name))
