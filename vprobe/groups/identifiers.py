"""What may name groups where the user has not: a column of IDs, a value that is one person's own, or file names."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vprobe.data.examples import Examples
from vprobe.groups.near_copies import nearest_others
from vprobe.inputs.base import Inputs, loose_name
from vprobe.standins.agreement import agreement, label_agreements
from vprobe.standins.neighbours import firsts_of, numbered
from vprobe.standins.pool import Pool

_OF_A_GROUP = re.compile(
    r"(.*[^a-z])?(u?u?id|patient|subject|speaker|person|participant|user|customer|author|writer|session|video|group)"
    r"(_?(id|no|nr|num|number|name|code))?|id[^a-z].*"
)
_OF_A_COPY = re.compile(
    r"(_[a-z]{3,4})?\.rf\..*|[-_. ]+(aug|copy|[hv]?flip|mirror|rot|crop|frame|orig)(mented|ped|ated|inal)?(?![a-z]).*"
)
_WHOLE_FLOAT = re.compile(r"(?<=\d)\.0$")
_MISSING = ("nan", "none", "null", "n/a", "#n/a", "<na>")
_LAST_NUMBER = re.compile(r"[-_. (]*\d+\)?$")
# With fewer values, a column may well be a category. With more than this share of the rows, it hardly repeats.
FEWEST_IDS, MOST_DISTINCT = 20, 0.95
# An example's nearest neighbour shares its group this much more often than by chance, where 1 is always.
CLOSE_KNIT, NEIGHBOURS_TRIED = 0.25, 500
# A person's own value, such as an exact age, nearly always comes with one label, and the next value with another.
FEWEST_OWN_VALUES, ONE_LABEL, UNRELATED = 50, 0.95, 0.5


class Identifier(NamedTuple):
    """A way to tell groups. `names_in` gives each input's group, "" for none, or None if it cannot."""

    title: str
    names_in: Callable[[Inputs], np.ndarray | None]
    are_copies: bool = False


def identifier_in(train: Examples, pool: Pool, unused: list[str]) -> Identifier | None:
    """The first thing that shows groups. The `pool` is the start of `train`, and the `unused` columns are no inputs."""
    neighbours = cache(partial(nearest_others, pool, NEIGHBOURS_TRIED))
    for identifier, is_named in _candidates(train, unused):
        names = identifier.names_in(train.inputs)
        assert names is not None
        count = len(set(names) - {""})
        repeats = count < MOST_DISTINCT * (names != "").sum()
        follows_label = len(set(zip(names, train.labels.tolist(), strict=True))) < 2 * len(train.labels.unique())
        if not repeats or follows_label or count < (3 if is_named else FEWEST_IDS):
            continue
        if is_named and count >= FEWEST_IDS:
            return identifier
        own, nearest = (names[positions.numpy()] for positions in neighbours())
        if agreement(own[own != ""], nearest[own != ""], names) > CLOSE_KNIT:
            return identifier
    return None


def by_column(name: str) -> Identifier:
    """The groups in a table's column."""

    def names_in(inputs: Inputs) -> np.ndarray | None:
        found = [own for own in inputs.table.cells if loose_name(own) == loose_name(name)] if inputs.table else []
        if not found:
            return None
        cells = inputs.table.cells[name if name in found else found[0]].iloc[inputs.rows.numpy()]
        return tidy_names(cells.astype(str).where(cells.notna(), "").to_numpy(str))

    return Identifier(f"column {name!r}", names_in)


def tidy_names(names: np.ndarray) -> np.ndarray:
    """Names of groups in one spelling, whatever their spaces and their form in Unicode. A missing one becomes ""."""
    distinct, places = np.unique(names.astype(str), return_inverse=True)
    tidy = (" ".join(unicodedata.normalize("NFKC", name).split()) for name in distinct)
    return np.array(["" if name.lower() in _MISSING else _WHOLE_FLOAT.sub("", name) for name in tidy])[places]


def is_named_as_id(column: str) -> bool:
    """Whether a column's name is that of an ID, or of whatever examples are taken from, such as a patient."""
    return bool(_OF_A_GROUP.fullmatch(re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", column).lower()))


def _candidates(train: Examples, unused: list[str]) -> Iterator[tuple[Identifier, bool]]:
    """Each thing that may show groups, the likeliest first, and whether its name says so."""
    for name in sorted(unused, key=lambda name: (not is_named_as_id(name), name)):
        yield by_column(name), is_named_as_id(name)
    if train.inputs.file_names():
        yield Identifier("the stems of their file names", partial(_stems, _OF_A_COPY), are_copies=True), True
        yield Identifier("the stems of their file names", partial(_stems, _LAST_NUMBER)), False
    distinct = train.take(firsts_of(numbered(train.inputs.keys.exact)))
    for name, values in sorted(distinct.inputs.named_columns(), key=lambda column: column[0]):
        if (values % 1 > 0).any() and FEWEST_OWN_VALUES <= len(np.unique(values)) <= len(values) / 2:
            of_equal, of_next = label_agreements(values, distinct.labels.numpy())
            if of_equal > ONE_LABEL and of_next < UNRELATED:
                yield Identifier(f"their value in column {name!r}", partial(_values, name)), False


def _stems(ending: re.Pattern[str], inputs: Inputs) -> np.ndarray | None:
    paths = list(map(Path, inputs.file_names()))
    return np.array([f"{path.parent.name}/{ending.sub('', path.stem.lower())}" for path in paths]) if paths else None


def _values(name: str, inputs: Inputs) -> np.ndarray | None:
    values = dict(inputs.named_columns()).get(name)
    return None if values is None else np.where(np.isnan(values), "", values.astype(str))
