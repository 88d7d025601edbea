"""A table's rows become models of their own, or add measures to the models that they name."""

from vprobe.errors import InputError, listed
from vprobe.tables.model import Model, ModelTable


def add_rows(table: ModelTable, rows: list[Model], by_source: bool) -> None:
    """Where sources are analysed apart, a row that stands in several counts once in each."""
    known = {model.keys["sha256"]: model for model in table if "sha256" in model.keys}
    contents: set[str] = set()
    own, before = [row for row in rows if not row.joins], len(table)
    for row in own:
        values = {name: estimate.value for name, [estimate] in row.measures.items()}
        content = repr((row.fits, row.hparams, values, row.keys, row.other, by_source and row.source))
        if same := known.get(row.keys.get("sha256", "")):
            same.measures = row.measures | same.measures
        elif content not in contents or not row.fits:
            table.append(row)
            known |= {row.keys["sha256"]: row} if "sha256" in row.keys else {}
            contents.add(content)
    if repeats := len(own) - (len(table) - before):
        table.notes.append(f"{repeats} rows repeat models already counted")
    _join(table, [row for row in rows if row.joins])


def _join(table: ModelTable, rows: list[Model]) -> None:
    exact: dict[str, list[Model]] = {}
    for model in table:
        for key in set(model.keys.values()):
            exact.setdefault(key, []).append(model)
    unmatched = []
    for row in rows:
        if found := exact.get(row.name) or [model for model in table if model.answers_to(row.name)]:
            _add_to(found, row)
        else:
            unmatched.append(row.name)
    if rows and len(unmatched) == len(rows):
        raise InputError(
            f"{rows[0].source}: it has no accuracy columns, and no record matches {listed(unmatched)}. "
            "Give the records too, or map the columns with --column NAME=COLUMN."
        )
    if unmatched:
        table.notes.append(f"no record matches {len(unmatched)} rows of {rows[0].source}: {listed(unmatched)}")


def _add_to(found: list[Model], row: Model) -> None:
    model, *others = found
    if others:
        raise InputError(f"{row.source}: {row.name!r} fits {listed(m.name for m in found)}. Give more of its path.")
    for name, estimates in row.measures.items():
        if model.measures.setdefault(name, estimates) != estimates:
            raise InputError(
                f"{row.source}: {row.name!r} already has another {name}. Rename the column or remove the row."
            )
    model.hparams |= row.hparams
    model.other = row.other | model.other
