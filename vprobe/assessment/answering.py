"""One model's answers to stand-ins, and its temperature on them."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.assessment.pretraining import knows_other_words
from vprobe.assessment.word_counting import WordCounting
from vprobe.data.split import Split
from vprobe.measures.gap_score import chosen_stand_ins
from vprobe.measures.subject import Subject
from vprobe.standins.calibration import confidence, matching_temperature
from vprobe.standins.choice import chooser_for
from vprobe.standins.generators import GENERATORS
from vprobe.standins.making import StandIns
from vprobe.standins.neutral import as_inputs
from vprobe.standins.scoring import Tally

CALIBRATING = 3000


class Answering:
    """`recipe` is the setting `stand_ins` of gap_score."""

    def __init__(self, subject: Subject, recipe: str) -> None:
        self.subject = subject
        chosen = chosen_stand_ins(subject, None, recipe)
        self.made, self.check = chosen.made, chosen.checks["accuracy"]
        self.maker = chooser_for(subject.train).maker

    @property
    def is_of_made_up_text(self) -> bool:
        """Whether the stand-ins are sentences of vprobe's own making."""
        return self.maker.pool.kind == "text" and self.made.generator in GENERATORS

    def on(self, inputs: Split) -> Subject:
        """The model on other inputs, which have the form of the stand-ins."""
        return self.subject.scoring(as_inputs(inputs, self.subject.train))

    @cached_property
    def predictions(self) -> Tensor:
        """For every stand-in."""
        return self.on(self.made.split).predictions.cpu()

    @cached_property
    def tally(self) -> Tally:
        """Of every stand-in."""
        return Tally.of(self.predictions, self.made.labels, self.subject.classes, self.made.copies)

    @cached_property
    def usual_shares(self) -> Tensor:
        """Of each class in the training set, where copies of an example count once."""
        return self.maker.sample.labels.bincount(minlength=self.subject.classes) / len(self.maker.sample)

    @cached_property
    def fitted_temperature(self) -> float:
        """That at which the model is as confident on stand-ins as it is accurate."""
        return matching_temperature(self._logits, self._hits)

    @property
    def overconfidence(self) -> float:
        """Its mean confidence on stand-ins, less its accuracy on them."""
        return confidence(self._logits) - float(self._hits.mean())

    def temperature(self) -> float:
        """The fitted one, if the model is further off than the pilots are after theirs. Otherwise 1."""
        sampling_error = 2 * float(self._hits.std()) / len(self._hits) ** 0.5
        error = 0.0 if self.check.is_of_real_examples else self.check.confidence_error
        helps = error is not None and abs(self.overconfidence) > max(error, sampling_error)
        return self.fitted_temperature if helps else 1.0

    def probabilities_by_class(self) -> Tensor:
        """(classes, classes): the mean calibrated probabilities on each class's stand-ins."""
        labels, classes = self._calibrating[1], self.subject.classes
        if labels.ndim == 1:
            labels = functional.one_hot(labels, classes)
        labels = functional.pad(labels.float(), (0, classes - labels.shape[1]))
        sums = labels.T @ (self._logits / self.fitted_temperature).softmax(1)
        return sums / labels.sum(0).clamp_min(1e-9)[:, None]

    def confusions(self) -> Tensor:
        """A sparse matrix: how many stand-ins of the row's class are predicted as the column's."""
        labels, classes = self.made.labels, self.subject.classes
        if labels.ndim == 1:
            places, amounts = torch.stack([labels, self.predictions]), torch.ones(len(labels))
        else:
            rows = torch.arange(labels.shape[1]).repeat(len(labels))
            places, amounts = torch.stack([rows, self.predictions.repeat_interleave(labels.shape[1])]), labels.flatten()
        return torch.sparse_coo_tensor(places, amounts, (classes, classes), check_invariants=True).coalesce()

    @cached_property
    def is_pretrained(self) -> bool:
        """For a model of text."""
        return knows_other_words(self.subject)

    @property
    def word_counting(self) -> WordCounting:
        """For a training set of text. It serves all of its models."""
        derived = self.maker.sample.derived
        if "word counting" not in derived:
            derived["word counting"] = WordCounting(self.maker)
        return derived["word counting"]

    @cached_property
    def _calibrating(self) -> tuple[Tensor, Tensor]:
        """Logits and labels of some stand-ins.

        A model that knows no other words is flattered by familiar ones. So it gets sentences with unfamiliar words
        among the rest, as many as bring its accuracy down to the real one of word counting.
        """
        usual = self._answers_to(self.made)
        if not self.is_of_made_up_text or self.is_pretrained:
            return usual
        harder = self._answers_to(self.maker.make("unfamiliar", CALIBRATING, self.subject.seed))
        on_usual, on_harder = (float(self._hits_of(*answers).mean()) for answers in (usual, harder))
        share = (on_usual - self.word_counting.real_accuracy) / max(1e-9, on_usual - on_harder)
        count = round(min(1, max(0, share)) * min(len(usual[1]), len(harder[1])))
        return torch.cat([harder[0][:count], usual[0][count:]]), torch.cat([harder[1][:count], usual[1][count:]])

    def _answers_to(self, made: StandIns) -> tuple[Tensor, Tensor]:
        some = made.spread_order()[:CALIBRATING]
        return self.on(made.split.subset(some)).logits.cpu(), made.labels[some]

    def _hits_of(self, logits: Tensor, labels: Tensor) -> Tensor:
        return Tally.of(logits.argmax(1), labels, self.subject.classes).hits

    @property
    def _logits(self) -> Tensor:
        return self._calibrating[0]

    @cached_property
    def _hits(self) -> Tensor:
        return self._hits_of(*self._calibrating)
