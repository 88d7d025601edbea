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
from vprobe.assessment.evidence import Evidence
from vprobe.assessment.gathering import ESTIMATING, calibrating_evidence, evidence_on
from vprobe.assessment.shift import Unlabelled
from vprobe.assessment.transport import matched_probabilities, within_chance
from vprobe.data.examples import Examples
from vprobe.data.objects import as_data
from vprobe.errors import NotApplicable
from vprobe.models.model import Model
from vprobe.pipeline.contestants import counts_of, scores_of
from vprobe.pipeline.in_memory import HeldData
from vprobe.pipeline.opening import open_models
from vprobe.pipeline.options import RunOptions
from vprobe.plans.loading import Loaded
from vprobe.records.check import Check
from vprobe.standins.calibration import confidence
from vprobe.standins.making import StandIns
from vprobe.stats.racing import Contestant, race
from vprobe.stats.ranking import Score, best_first
from vprobe.tables.model import ModelRow

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "real-data"))
import zoos as real_data  # noqa: E402

LABELS, TEST_EXAMPLES, SHIFTED_EXAMPLES, BINS = 1000, 5000, 2000, 10
MINILM = {"model": f"{HERE.parent}/choosing/text_zoo.py:Intents", "tokenizer": "sentence-transformers/all-MiniLM-L6-v2"}

# A model's name, the model on its data, and its stand-ins.
Opened = tuple[str, Loaded, StandIns]


@dataclass
class Zoo:
    """`models` gives each one's name with the model on its data."""

    models: Callable[[], Iterator[Opened]]
    changes: dict[str, shifts.Shift] = field(default_factory=dict)


def of_files(folder: Path, every: int, data: Any = None, quick: bool = False, **flags: Any) -> Iterator[Any]:
    """Every so-manyth checkpoint of a folder."""
    files = sorted(str(file) for file in folder.rglob("*") if file.suffix in (".pt", ".pth", ".th"))[::every]
    options = RunOptions(quick=quick)
    for ref in open_models(files, data, flags, None, options):
        loaded = ref.load_for_answering()
        yield str(Path(ref.name).relative_to(folder)), loaded, options.stand_ins_for(loaded)


def in_memory(models: dict[str, Any], train: Any, test: Any) -> Iterator[Opened]:
    """Models that share their data."""
    data, options = HeldData(train, test), RunOptions()
    for name, model in models.items():
        loaded = data.load(model, options)
        yield name, loaded, options.stand_ins_for(loaded)


def of_real_data(make: Callable[[Path], Any], shared: Path, work: Path) -> Iterator[Opened]:
    """Every second model of one of the zoos in ../real-data."""
    zoo = make(shared)
    models = {"-".join(map(str, run.values())): model for run, model in list(zoo.models(work))[::2]}
    return in_memory(models, zoo.train, zoo.test)


def bags_of_words(folder: Path) -> Iterator[Opened]:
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


def later_census(shared: Path, year: int, test: Examples) -> Examples:
    """Rows of a later year, in the form of these test examples."""
    rows, labels = (pd.read_parquet(shared / f"census/employment_MA_analysis{end}.pq") for end in ("", "_target"))
    table = rows.merge(labels, on="id").query(f"year == {year}").sample(SHIFTED_EXAMPLES, random_state=0)
    features = table[list(real_data.census(shared)[0])].astype(real_data.census(shared)[0].dtypes)
    inputs = features if test.inputs.columns else real_data.codes_and_ages(features)
    later = as_data((inputs, table["employed"].to_numpy()), None).train
    return replace(later, inputs=test.inputs.conformed(later.inputs, str(year)))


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


def on_real_examples(model: Model, examples: Examples) -> Evidence:
    """The model's answers on examples that are independent."""
    groups = torch.arange(len(examples))
    return Evidence("validation", model.logits(examples.inputs), examples.labels, groups, Check(True))


def rows_of(
    model: Model, stand_ins: StandIns, evidence: Evidence, test: Examples, zoo: Zoo
) -> Iterator[dict[str, Any]]:
    """A row for the test set, and one for each shift. The real labels are no part of any."""
    test = test.sample(LABELS + TEST_EXAMPLES, "report")
    labelled, test = (test.take(part) for part in torch.arange(len(test)).tensor_split([LABELS]))
    with_labels, on_test = (on_real_examples(model, part) for part in (labelled, test))
    real_temperature, calibrating = with_labels.fitted_temperature, calibrating_evidence(model, stand_ins, evidence)
    row = {"shift": "test set", "truth": on_test.accuracy, "with_labels": with_labels.accuracy}
    row |= {"confidence": confidence(on_test.logits), "on_stand_ins": evidence.accuracy}
    with suppress(NotApplicable):
        row |= vars(estimated_accuracy(model, stand_ins, evidence.logits[:ESTIMATING].argmax(1)))
    advised, _ = calibrating.calibration()
    for name, temperature in {"raw": 1, "assess": advised, "labels": real_temperature}.items():
        row[f"ece_{name}"] = calibration_error(on_test.logits, test.labels, temperature)
    yield row
    some = test.take(torch.arange(min(len(test), SHIFTED_EXAMPLES)))
    changes = (
        {"none": lambda split: split, "other shares": shifts.with_other_shares, **zoo.changes} if zoo.changes else {}
    )
    for name, change in changes.items():
        yield {"shift": name} | under_shift(model, stand_ins, calibrating, change(some), real_temperature)


def under_shift(
    model: Model, stand_ins: StandIns, calibrating: Evidence, shifted: Examples, real_temperature: float
) -> dict[str, Any]:
    """The estimate, the same with a temperature from real labels, and raw confidence."""
    pool = stand_ins.pool
    unlabelled = Unlabelled(model, shifted.inputs, calibrating, pool, seed=0)
    usual_shares = pool.labels.bincount(minlength=model.classes) / len(pool)
    found, _ = unlabelled.result()
    probabilities = (unlabelled.logits / real_temperature).softmax(1)
    shares = within_chance(probabilities.mean(0), usual_shares, len(shifted), len(pool))
    return {
        "truth": on_real_examples(model, shifted).accuracy,
        "value": found.value,
        "with_labels": float(matched_probabilities(probabilities, shares).mean()),
        "confidence": confidence(unlabelled.logits),
        "differs": found.differs,
        "shares_moved": found.moved_shares is not None,
    }


def raced(scores: dict[str, dict[int, dict[str, Score]]]) -> pd.DataFrame:
    """The race that `rank` runs, on answers that are known already."""
    contestants = [Contestant(ModelRow(name), "same", list(own), [1.0], {}, scores=own) for name, own in scores.items()]
    winner = best_first(race(contestants, "accuracy", answer=lambda *_: False))[0].model
    rows = (
        {"model": each.model.name, "share_seen": each.seen / each.counts[-1], "wins": each.model is winner}
        for each in contestants
    )
    return pd.DataFrame(rows).assign(shift="test set")


def table_of(zoo: Zoo) -> pd.DataFrame:
    """All rows of all its models."""
    rows, scores = [], {}
    for name, loaded, stand_ins in zoo.models():
        model, evidence = loaded.model, evidence_on(loaded.model, stand_ins)
        rows += [{"model": name} | row for row in rows_of(model, stand_ins, evidence, loaded.data.test, zoo)]
        in_order = evidence.logits.argmax(1)
        scores[name] = {count: scores_of(in_order[:count], stand_ins, model.classes) for count in counts_of(stand_ins)}
    return pd.DataFrame(rows).merge(raced(scores), how="left", on=["model", "shift"])


def main(shared: Path, work: Path, names: list[str]) -> None:
    """Write a CSV for each of these zoos."""
    (HERE / "models").mkdir(exist_ok=True)
    for name in names:
        table_of(all_zoos(shared, work)[name]).to_csv(HERE / f"models/{name}.csv", index=False, float_format="%.4f")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:])
