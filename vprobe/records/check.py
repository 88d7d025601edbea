"""The result of the self-check, which tests whether stand-ins can be trusted on a data set."""

from dataclasses import dataclass

from vprobe.records.fitted import fitted


@dataclass(frozen=True)
class Pilots:
    """Each pilot's cross-validated accuracy on so many `examples`, and that on stand-ins of those it learned.

    `overconfidence` is a typical pilot's confidence on real examples less its accuracy, after stand-ins calibrated it.
    """

    real: list[float]
    on_stand_ins: list[float]
    examples: int
    overconfidence: float = 0.0


@dataclass(frozen=True, repr=False)
class Check:
    """How well one kind of stand-ins predicted the real scores of pilot models, in one metric.

    Pilots are small models that vprobe cross-validates on the training set, so that their real scores are known.

    Attributes:
        passed: Whether the stand-ins can be trusted to order models.
        tau: How well they order the pilots, from -1 to 1: Kendall's τ over the pairs that real labels tell apart.
            None where there are too few such pairs.
        accuracy_error: How far the pilots' scores on stand-ins are from the real ones, on average.
        bias: The same with its sign. Above 0, the scores on stand-ins are too high.
        pilots: Their number, which is 0 where there were too few examples, or the stand-ins are real ones.
        examples: The number of distinct examples that the check drew on.
        hold_out: About how many real examples would tell apart models that differ by two points.
        spread: The standard deviation of the pilots' errors.
        best_pilot: The best real score among them.
        confidence_error: How far a typical pilot's confidence is from its real accuracy, at the stand-ins' temperature.
        group_cost: With groups, how much less accurate the pilots are on new groups than on known ones.
        obstacle: Why stand-ins cannot be used for this data, or None if they can.
        kind: The kind of data, such as "tables", for which the benchmark found what stand-ins can give.
        voters: Where the models' vote on unlabelled inputs took the stand-ins' place, the number of those models.
    """

    passed: bool
    tau: float | None = None
    accuracy_error: float | None = None
    bias: float | None = None
    pilots: int = 0
    examples: int = 0
    hold_out: int = 1000
    spread: float | None = None
    best_pilot: float | None = None
    confidence_error: float | None = None
    group_cost: float = 0.0
    obstacle: str | None = None
    kind: str | None = None
    voters: int = 0

    @property
    def is_of_real_examples(self) -> bool:
        """Whether real examples that the model was not fitted on took the stand-ins' place."""
        return self.passed and not self.pilots and not self.voters

    @property
    def known_error(self) -> float:
        """How far apart two models' scores on stand-ins may be, when their real scores are equal."""
        return max(self.accuracy_error or 0, self.spread or 0, self.group_cost)

    def __repr__(self) -> str:
        if self.is_of_real_examples:
            return f"The scores are on {self.examples:,} real held-out examples, which need no self-check."
        if self.voters:
            return (
                f"The order is by agreement with the vote of all {self.voters} models. A vote gives no accuracy, and "
                "undervalues a model that is right where the others are wrong. For a better answer, label the inputs "
                "that `vprobe ask` picks."
            )
        if self.obstacle:
            return f"Stand-ins (artificial test examples) cannot be used, since {self.obstacle}. {self._advice()}"
        if self.accuracy_error is None or self.bias is None:
            return (
                f"No self-check: {self.examples} distinct examples are too few to test stand-ins on. {self._advice()}"
            )
        side = "high" if self.bias > 0 else "low"
        mostly = f", mostly too {side}" if abs(self.bias) > self.accuracy_error / 2 else ""
        order = "Those models were too alike to test the order"
        if self.tau is not None:
            order = f"They ordered those models with Kendall's τ = {self.tau:z.2f} (1 is perfect, and 0 is chance)"
        found = (
            f"vprobe tried the stand-ins on {self.pilots} small models whose real scores it knows. "
            f"They were off by {100 * self.accuracy_error:.1f} points on average{mostly}. {order}."
        )
        if self.passed:
            best = "" if self.best_pilot is None else f" than the best of those, which scored {self.best_pilot:.0%}"
            return f"Self-check passed: {found} They may be further off on a model that is far better{best}."
        return f"Self-check FAILED: {found} {self._advice()}"

    def _advice(self) -> str:
        """Say what would give an answer, where stand-ins give none."""
        other = f"hold out about {self.hold_out:,} examples, train again, and give them with --validation"
        if self.hold_out > self.examples / 2 and self.examples < 2000:
            other = "give labelled new examples with --validation, or cross-validate with refit= in Python"
        advice = (
            "So vprobe cannot tell how good a model is, or which is best. "
            f"Label the new inputs that `vprobe ask` picks, or {other}."
        )
        if fewest := fitted().on(self.kind).fewest_voters:
            advice += f" Without labels, `vprobe rank --unlabelled` chooses among {fewest} models or more."
        return advice
