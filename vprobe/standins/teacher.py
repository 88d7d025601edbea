"""Labels for stand-ins that are as uncertain as real ones: the probabilities of models that never saw their source."""

import torch
from torch import Tensor

from vprobe.runtime.progress import track
from vprobe.standins import learners
from vprobe.standins.calibration import fitted_weights
from vprobe.standins.learners import Learner

FOLDS = 5
MOST_CLASSES = 100


def may_have_teacher(labels: Tensor, groups: Tensor) -> bool:
    """Whether each fold would have examples, and the probabilities of all classes would fit in memory."""
    return len(groups.unique()) >= 20 and int(labels.max()) < MOST_CLASSES


class Teacher:
    """Trees, class means, a logistic regression and an MLP for each fold, whose log probabilities are added.

    Their weights are fitted on the held-out folds, which also calibrates the sum. Each of `groups` is in one fold.
    """

    def __init__(self, x: Tensor, y: Tensor, groups: Tensor) -> None:
        self._classes = int(y.max()) + 1
        self._is_absent = y.bincount() == 0
        self._folds = (torch.randperm(int(groups.max()) + 1) % FOLDS)[groups]
        others = (self._folds != fold for fold in track(range(FOLDS), "training a teacher", FOLDS))
        self._members = [_members(x[seen], y[seen], self._classes) for seen in others]
        self._weights, self._biases = fitted_weights(self._opinions(x, torch.arange(len(y))), y)

    def probabilities(self, x: Tensor, sources: Tensor) -> Tensor:
        """The probabilities of the classes, for inputs that were made from the examples at the positions `sources`."""
        logits = self._opinions(x, sources) @ self._weights + self._biases
        return logits.masked_fill(self._is_absent, -torch.inf).softmax(1)

    def _opinions(self, x: Tensor, sources: Tensor) -> Tensor:
        """The members' log probabilities, as (inputs, classes, members). No member may rule a class out."""
        opinions = torch.zeros(len(x), self._classes, len(self._members[0]))
        for fold, members in enumerate(self._members):
            is_theirs = self._folds[sources] == fold
            if is_theirs.any():
                opinions[is_theirs] = torch.stack([member(x[is_theirs]) for member in members], 2)
        return (opinions + 0.01 / self._classes).log()


def _members(x: Tensor, y: Tensor, classes: int) -> list[Learner]:
    steps = min(800, 100 + len(y) // 4)
    tried_at_a_split = min(32, 1 + x.shape[1] // 3)
    return [
        learners.forest(x, y, classes, 30, min_samples_leaf=1 if classes > 2 else 3, max_features=tried_at_a_split),
        learners.nearest_mean(x, y, classes),
        *learners.perceptrons(x, y, classes, (), [150], decay=0.05),
        *learners.perceptrons(x, y, classes, (96, 96), [steps // 8, steps], decay=1.0),
    ]
