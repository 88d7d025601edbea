"""What `assess` estimates of each model of a zoo, beside the truth: python models.py SHARED WORK ZOO...

It writes models/ZOO.csv. The Makefile trains the zoos.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import shifts
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from torch import Tensor

from vprobe.assessment.accuracy import estimated_accuracy
from vprobe.assessment.answering import Answering
from vprobe.assessment.shift import Unlabelled
from vprobe.assessment.transport import matched_probabilities, within_chance
from vprobe.data.frames import in_columns_of
from vprobe.data.objects import as_data
from vprobe.data.split import Split
from vprobe.errors import NotApplicable
from vprobe.pipeline.contestant import counts_of, scores_of
from vprobe.pipeline.entrants import from_checkpoints, options_for
from vprobe.pipeline.in_memory import InMemory
from vprobe.pipeline.measurement import Measurement
from vprobe.standins.calibration import confidence, matching_temperature
from vprobe.standins.neutral import neutral_form
from vprobe.stats.racing import Contestant, race
from vprobe.stats.ranking import Score, best_first
from vprobe.tables.model import ModelRow

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "real-data"))
import zoos as real_data  # noqa: E402

LABELS, TEST_EXAMPLES, SHIFTED_EXAMPLES, BINS = 1000, 5000, 2000, 10
MINILM = {"model": f"{HERE.parent}/choosing/text_zoo.py:Intents", "tokenizer": "sentence-transformers/all-MiniLM-L6-v2"}


@dataclass
class Zoo:
    """`models` gives each one's name with the model on its data."""

    models: Callable[[], Iterator[tuple[str, Measurement]]]
    changes: dict[str, shifts.Shift] = field(default_factory=dict)


def of_files(folder: Path, every: int, data: Any = None, quick: bool = False, **flags: Any) -> Iterator[Any]:
    """Every so-manyth checkpoint of a folder."""
    files = sorted(str(file) for file in folder.rglob("*") if file.suffix in (".pt", ".pth", ".th"))[::every]
    for entrant in from_checkpoints(files, data, flags, options_for(None, quick, 0, None), None):
        with entrant.opened() as measurement:
            yield str(Path(entrant.name).relative_to(folder)), measurement


def in_memory(models: dict[str, Any], train: Any, test: Any) -> Iterator[tuple[str, Measurement]]:
    """Models that share their data."""
    data, options = InMemory(train, test), options_for(None, False, 0, None)
    return ((name, data.measurement(model, options)) for name, model in models.items())


def of_real_data(make: Callable[[Path], Any], shared: Path, work: Path) -> Iterator[tuple[str, Measurement]]:
    """Every second model of one of the zoos in ../real-data."""
    zoo = make(shared)
    models = {"-".join(map(str, run.values())): model for run, model in list(zoo.models(work))[::2]}
    return in_memory(models, zoo.train, zoo.test)


def bags_of_words(folder: Path) -> Iterator[tuple[str, Measurement]]:
    """Linear models on words, pairs of words, or pieces of words."""
    train, test = (
        (table.text, table.category) for table in map(pd.read_csv, (folder / "train.csv", folder / "test.csv"))
    )
    features = {"words": {}, "pairs": {"ngram_range": (1, 2)}, "pieces": {"analyzer": "char_wb", "ngram_range": (4, 4)}}
    heads = {"bayes": partial(MultinomialNB, alpha=0.1)}
    heads["logistic"] = partial(SGDClassifier, "log_loss", alpha=1e-5, max_iter=10, tol=None, random_state=0)
    models = {
        f"{kind}-{name}": make_pipeline(TfidfVectorizer(**options), head()).fit(*train)
        for kind, options in features.items()
        for name, head in heads.items()
    }
    return in_memory(models, train, test)


def later_census(shared: Path, year: int, test: Split) -> Split:
    """Rows of a later year, in the form of these test examples."""
    rows, labels = (pd.read_parquet(shared / f"census/employment_MA_analysis{end}.pq") for end in ("", "_target"))
    table = rows.merge(labels, on="id").query(f"year == {year}").sample(SHIFTED_EXAMPLES, random_state=0)
    features = table[list(real_data.census(shared)[0])].astype(real_data.census(shared)[0].dtypes)
    inputs = features if hasattr(test.source, "columns") else real_data.codes_and_ages(features)
    later = as_data((inputs, table["employed"].to_numpy()), None).train
    return replace(later, source=in_columns_of(test.source, later.source))


def all_zoos(shared: Path, work: Path) -> dict[str, Zoo]:
    """By name."""
    small = {"data": "cifar10", "train_size": 2000, "normalize": "cifar10"}
    years = {str(year): partial(later_census, shared, year) for year in (2016, 2018)}
    real = partial(of_real_data, shared=shared, work=work)
    return {
        "vgg-zoo": Zoo(
            partial(of_files, shared / "vgg-zoo", 6, model=f"{shared}/vgg-zoo/nets.py:Vgg", **small), shifts.OF_IMAGES
        ),
        "nin-zoo": Zoo(
            partial(of_files, shared / "nin-zoo", 6, model=f"{shared}/nin-zoo/nets.py:Nin", **small), shifts.OF_IMAGES
        ),
        "public": Zoo(partial(of_files, work / "public", 1, quick=True)),
        "recipes": Zoo(partial(of_files, work / "recipes", 1), shifts.OF_IMAGES),
        "tabular": Zoo(partial(of_files, work / "tabular", 3)),
        "repeated": Zoo(partial(real, real_data.repeated)),
        "census-networks": Zoo(partial(real, real_data.census_networks), years),
        "census-trees": Zoo(partial(real, real_data.census_trees), years),
        "text": Zoo(partial(of_files, work / "text", 1, work / "banking77-report", **MINILM), shifts.OF_TEXT),
        "words": Zoo(partial(bags_of_words, shared / "banking77"), shifts.OF_TEXT),
    }


def calibration_error(logits: Tensor, labels: Tensor, temperature: float) -> float:
    """In ten bins of equal size."""
    sureness, predicted = (logits / temperature).softmax(1).max(1)
    excess = (sureness - (predicted == labels).float())[sureness.argsort()]
    return float(torch.stack([part.mean() for part in excess.tensor_split(BINS)]).abs().mean())


def rows_of(answering: Answering, test: Split, zoo: Zoo) -> Iterator[dict[str, Any]]:
    """A row for the test set, and one for each shift. The real labels are no part of any."""
    test = neutral_form(test).sample(LABELS + TEST_EXAMPLES, "report")
    labelled, test = (test.subset(part) for part in torch.arange(len(test)).tensor_split([LABELS]))
    with_labels, on_test = answering.on(labelled), answering.on(test)
    real_temperature = matching_temperature(with_labels.logits, with_labels.outcomes.correct)
    row = {"shift": "test set", "truth": on_test.fit().accuracy, "with_labels": with_labels.fit().accuracy}
    row |= {"confidence": confidence(on_test.logits), "on_stand_ins": answering.tally.metrics()["accuracy"]}
    with suppress(NotApplicable):
        row |= vars(estimated_accuracy(answering))
    for name, temperature in {"raw": 1, "assess": answering.temperature(), "labels": real_temperature}.items():
        row[f"ece_{name}"] = calibration_error(on_test.logits, test.labels, temperature)
    yield row
    some = test.subset(torch.arange(min(len(test), SHIFTED_EXAMPLES)))
    changes = (
        {"none": lambda split: split, "other shares": shifts.with_other_shares, **zoo.changes} if zoo.changes else {}
    )
    for name, change in changes.items():
        yield {"shift": name} | under_shift(answering, change(some), real_temperature)


def under_shift(answering: Answering, shifted: Split, real_temperature: float) -> dict[str, Any]:
    """The estimate, the same with a temperature from real labels, and raw confidence."""
    unlabelled = Unlabelled(answering, shifted)
    found, _ = unlabelled.result()
    probabilities = (unlabelled.logits / real_temperature).softmax(1)
    shares = within_chance(probabilities.mean(0), answering.usual_shares, len(shifted), len(answering.maker.sample))
    return {
        "truth": float((unlabelled.logits.argmax(1) == unlabelled.inputs.labels).double().mean()),
        "value": found.value,
        "with_labels": float(matched_probabilities(probabilities, shares).mean()),
        "confidence": confidence(unlabelled.logits),
        "differs": found.differs,
        "shares_moved": found.moved_shares is not None,
    }


def raced(scores: dict[str, dict[int, dict[str, Score]]]) -> pd.DataFrame:
    """The race that `rank` runs, on answers that are known already."""
    contestants = [Contestant(ModelRow(name), "same", list(own), [], {}, scores=own) for name, own in scores.items()]
    winner = best_first(race(contestants, "accuracy", answer=lambda *_: False))[0].model
    rows = (
        {"model": each.model.name, "share_seen": each.seen / each.counts[-1], "wins": each.model is winner}
        for each in contestants
    )
    return pd.DataFrame(rows).assign(shift="test set")


def table_of(zoo: Zoo) -> pd.DataFrame:
    """All rows of all its models."""
    rows, scores = [], {}
    for name, measurement in zoo.models():
        answering = Answering(measurement.subject, "auto")
        rows += [{"model": name} | row for row in rows_of(answering, measurement.data.test, zoo)]
        made, classes = answering.made, answering.subject.classes
        in_order = answering.predictions[made.spread_order()]
        scores[name] = {count: scores_of(in_order[:count], made, classes, "same") for count in counts_of(made)}
    return pd.DataFrame(rows).merge(raced(scores), how="left", on=["model", "shift"])


def main(shared: Path, work: Path, names: list[str]) -> None:
    """Write a CSV for each of these zoos."""
    (HERE / "models").mkdir(exist_ok=True)
    for name in names:
        table_of(all_zoos(shared, work)[name]).to_csv(HERE / f"models/{name}.csv", index=False, float_format="%.4f")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:])
