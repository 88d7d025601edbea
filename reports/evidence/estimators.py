"""The scikit-learn pipelines that a practitioner would try on each kind of data."""

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from reports.evidence.examples import Examples
from reports.evidence.images import SIDE

TREES = 50
CELLS = 4


def pipelines(train: Examples, id_column: str | None = None) -> dict[str, Pipeline]:
    """Unfitted pipelines by their names."""
    if train.kind == "text":
        return _for_text()
    if train.kind == "images":
        features = make_pipeline(FunctionTransformer(cell_colours), StandardScaler())
    else:
        features = _encoder(train, id_column)
    return {name: make_pipeline(clone(features), last) for name, last in _for_numbers(train.classes).items()}


def _encoder(train: Examples, id_column: str | None) -> ColumnTransformer:
    """Standardized numbers and one-hot categories, from every column but the ID."""
    used = train.inputs.drop(columns=id_column or [])
    numbers = list(used.select_dtypes("number"))
    categories = list(used.select_dtypes(exclude="number"))
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories),
    )


def cell_colours(images: np.ndarray) -> np.ndarray:
    """The mean colour of each cell of a coarse grid."""
    cells = images.reshape(len(images), CELLS, SIDE // CELLS, CELLS, SIDE // CELLS, 3)
    return cells.mean((2, 4)).reshape(len(images), -1)


def _for_text() -> dict[str, Pipeline]:
    return {
        "logistic": make_pipeline(TfidfVectorizer(), LogisticRegression(C=10, max_iter=300)),
        "svm": make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LinearSVC(random_state=0)),
        "bayes": make_pipeline(TfidfVectorizer(), MultinomialNB()),
        "neighbours": make_pipeline(TfidfVectorizer(), KNeighborsClassifier(15)),
        "forest": make_pipeline(TfidfVectorizer(min_df=2), RandomForestClassifier(TREES, random_state=0)),
        "tree": make_pipeline(TfidfVectorizer(min_df=2), DecisionTreeClassifier(random_state=0)),
    }


def _for_numbers(classes: int) -> dict[str, BaseEstimator]:
    """Boosting grows trees for each class, so with more than two a discriminant takes its place."""
    usual = {
        "logistic": LogisticRegression(max_iter=300),
        "svm": SVC(),
        "bayes": GaussianNB(),
        "neighbours": KNeighborsClassifier(),
        "forest": RandomForestClassifier(TREES, random_state=0),
        "tree": DecisionTreeClassifier(random_state=0),
    }
    if classes > 2:
        return usual | {"discriminant": LinearDiscriminantAnalysis()}
    return usual | {"boosting": HistGradientBoostingClassifier(max_iter=TREES, random_state=0)}
