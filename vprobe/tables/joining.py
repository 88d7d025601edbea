"""A table's rows become models of their own, or add measures to the models that they name."""

from collections import defaultdict
from pathlib import PurePosixPath

from vprobe.errors import InputError, listed
from vprobe.notes import warn
from vprobe.tables.model import ModelRow, ModelTable

SHORTEST_HASH = 8


def add_rows(table: ModelTable, rows: list[ModelRow], by_source: bool) -> None:
    """Add rows as models, or join them to models. A repeated row counts once, or with `by_source` once a source."""
    known = {model.keys["sha256"]: model for model in table if "sha256" in model.keys}
    contents: set[str] = set()
    repeats = 0
    for row in (row for row in rows if not row.joins):
        values = {name: estimate.value for name, [estimate] in row.measures.items()}
        content = repr((row.fits, row.hparams, values, row.keys, row.other, by_source and row.source))
        sha256 = row.keys.get("sha256")
        if sha256 in known:
            known[sha256].measures = row.measures | known[sha256].measures
        if sha256 in known or (row.fits and content in contents):
            repeats += 1
            continue
        table.append(row)
        contents.add(content)
        if sha256:
            known[sha256] = row
    if repeats:
        warn(
            "repeated_models",
            f"{repeats} rows repeat models already counted, so only each model's first row counts as a model",
        )
    _join(table, [row for row in rows if row.joins])


def _join(table: ModelTable, rows: list[ModelRow]) -> None:
    index, unmatched = _Index(table if rows else []), []
    for row in rows:
        if found := index.named(row.name):
            _add_to(found, row)
        else:
            unmatched.append(row.name)
    if rows and len(unmatched) == len(rows):
        raise InputError(
            f"{rows[0].source}: it has no accuracy columns, and no record matches {listed(unmatched)}. "
            "Give the records too, or map the columns with --column NAME=COLUMN."
        )
    if unmatched:
        warn("unmatched_rows", f"no record matches {len(unmatched)} rows of {rows[0].source}: {listed(unmatched)}")


def _add_to(found: list[ModelRow], row: ModelRow) -> None:
    model, *others = found
    if others:
        raise InputError(
            f"{row.source}: {row.name!r} matches several models: {listed(m.name for m in found)}. Give more of its "
            "path."
        )
    for name, estimates in row.measures.items():
        if model.measures.setdefault(name, estimates) != estimates:
            raise InputError(
                f"{row.source}: {row.name!r} already has another value of {name}. Rename the column or remove the row."
            )
    model.hparams |= row.hparams
    model.other = row.other | model.other


class _Index:
    """Finds models by a key: exactly, or else by the end of their path, a longer path, or the start of their hash."""

    def __init__(self, models: list[ModelRow]) -> None:
        self.models = models
        self.places: dict[tuple[str, str], set[int]] = defaultdict(set)
        for place, model in enumerate(models):
            path = PurePosixPath("/" + model.keys.get("checkpoint", "").replace("\\", "/").lstrip("/"))
            spellings = (path, path.with_name(path.stem), path.parent) if path.name else ()
            entries = [("exact", key) for key in model.keys.values()]
            entries += [("end", end) for spelling in spellings for end in _ends(spelling)]
            for entry in (*entries, ("whole", str(path)[1:]), ("hash", model.keys.get("sha256", "")[:SHORTEST_HASH])):
                self.places[entry].add(place)

    def named(self, key: str) -> list[ModelRow]:
        places = self.places.get(("exact", key))
        ends = _ends(PurePosixPath(key.replace("\\", "/")))
        if ends and not places:
            by_hash = self.places["hash", key[:SHORTEST_HASH]]
            places = {place for place in by_hash if self.models[place].keys["sha256"].startswith(key)}
            places = places.union(self.places["end", ends[0]], *(self.places["whole", end] for end in ends))
        return [self.models[place] for place in sorted(places or ())]


def _ends(path: PurePosixPath) -> list[str]:
    """Every ending of a path: a/b/c, b/c and c."""
    parts = [part for part in path.parts if part.strip("/")]
    return ["/".join(parts[start:]) for start in range(len(parts))]
