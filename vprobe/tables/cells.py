"""A table's cells, and the numbers in them as people and spreadsheets write them."""

import re
from collections.abc import Iterable

import pandas as pd

from vprobe.errors import InputError

EMPTY = ("", "nan", "na", "n/a", "null", "none", "-", "--", "—", "<na>", "#n/a", "#div/0!", "#value!", "#num!")
# A number with a decimal point, and perhaps commas between thousands.
_FORM = r"[-+]?(?:(?:(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?%?|inf(?:inity)?)"
# A number as torch and NumPy print it.
_PRINTED = r"^(?:tensor|array|np\.(?:float|int)\d+)\(\[?([^\[\],()]+)\]?(?:, ?\w+=.*)?\)$"
_SWAP_MARKS = str.maketrans(".,", ",.")
_TRUTHS = {"true": "1", "false": "0"}


def numbers_in(column: pd.Series, origin: str, decimal: str = "") -> pd.Series:
    """A column as float64, be it text with thousands separators, per cent signs, or true and false. Empty is NaN.

    Args:
        column: Its index holds the row numbers that an error shows.
        origin: What an error calls the table.
        decimal: The table's decimal mark. It decides what 1,234 is where no other cell of the column does.
    """
    if column.dtype.kind in "biuf":
        return column.astype(float)
    texts = _tidied(column).dropna().replace(_TRUTHS)
    readable = _readable(texts)
    refuse(column, origin, ~readable.any(axis=1), "is not a number")
    marks = _needed_marks(readable) or set(decimal)
    ambiguous = readable.all(axis=1)
    if len(marks) != 1:
        cause = "may have a decimal comma or a thousands separator"
        refuse(column, origin, ambiguous & texts.str.contains(","), cause)
    has_comma = ~readable["."] | (ambiguous & (marks == {","}))
    digits = texts.mask(has_comma, texts.str.translate(_SWAP_MARKS)).str.replace(",", "")
    numbers = digits.str.rstrip("%").astype(object).astype(float)
    return numbers.mask(texts.str.endswith("%"), numbers / 100).reindex(column.index)


def numeric_share(column: pd.Series) -> float:
    """The share of numbers among a column's cells that are not empty."""
    if column.dtype.kind in "iuf":
        return float(column.notna().any())
    texts = _tidied(column).dropna()
    return float(_readable(texts).any(axis=1).mean()) if len(texts) else 0.0


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Every cell as text, with "" for an empty one."""
    return frame.astype(object).where(frame.notna(), "").map(str)


def words(name: str) -> str:
    """A column's name in lower case, with underscores between its words, be they in camelCase or punctuated."""
    return re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_")


def unmistakable(cell: object) -> str:
    """A cell as text, in which a float's point cannot be taken for a separator of thousands."""
    return f"{cell:.17e}" if isinstance(cell, float) else str(cell)


def refuse(column: pd.Series, origin: str, wrong: pd.Series, cause: str) -> None:
    """Raise an error that names the first cell of a column that is marked as wrong, if any is."""
    if wrong.any():
        line = wrong.idxmax()
        cell = str(column.at[line])[:40]
        raise InputError(f"{origin}, row {line}: {cell!r} in column {column.name!r} {cause}. Correct the cell.")


def decimal_marks(cells: Iterable[str]) -> str:
    """The marks that some of these cells can only be read with: a comma, a point, both or none."""
    marked = [cell for cell in cells if re.search(r"\d[.,]\d", cell[:40])]
    return "".join(sorted(_needed_marks(_readable(_tidied(pd.Series(marked, dtype=object))))))


def with_thousands_read(frame: pd.DataFrame) -> pd.DataFrame:
    """A table of decimal commas, with numbers in the columns that pandas left as text for points such as 1.234's."""
    frame = frame.copy()
    for name, column in frame.items():
        texts = column.dropna().map(str).astype(object) if column.dtype.kind == "O" else pd.Series(dtype=object)
        if texts.str.contains(".", regex=False).any() and _readable(texts)[","].all():
            frame[name] = numbers_in(column, "", decimal=",")
    return frame


def _tidied(cells: pd.Series) -> pd.Series:
    """Cells as lower-case text, without spaces or apostrophes between groups of digits. Empty ones are missing."""
    texts = cells.astype(object).map(unmistakable).astype(object).str.strip().str.lower().str.replace("−", "-")
    texts = texts.str.replace(_PRINTED, r"\1", regex=True)
    return texts.str.replace(r"(?<=\d)[\s'’](?=\d{3}|%)", "", regex=True).mask(texts.isin(EMPTY) | cells.isna())


def _readable(texts: pd.Series) -> pd.DataFrame:
    """For each decimal mark, whether each text is a number under it."""
    swapped = texts.str.translate(_SWAP_MARKS)
    return pd.DataFrame({".": texts.str.fullmatch(_FORM), ",": swapped.str.fullmatch(_FORM)}, dtype=bool)


def _needed_marks(readable: pd.DataFrame) -> set[str]:
    """The decimal marks that some cell can only be read with."""
    return {mark for mark in readable if (readable[mark] & ~readable.all(axis=1)).any()}
