"""Labelled examples beside the training set, such as a validation set, from anything that training data may be."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from vprobe.data.examples import Data, Examples, NamedColumns
from vprobe.data.loading import is_table_file, load_data
from vprobe.data.numbering import as_data_calls, outputs_of
from vprobe.data.objects import as_data
from vprobe.data.sentences import with_sentences
from vprobe.errors import InputError, listed
from vprobe.inputs.texts import Texts


def read_labelled(given: Any, split: str, training: Data, data_dir: str | None, groups: str | None) -> Data:
    """The data that a name, a path or an object holds. `groups` names a column that is no input."""
    columns = training.train.inputs.columns
    if not isinstance(given, str | os.PathLike):
        return replace(
            as_data(given, None, columns, bool(training.class_names), groups, split), name=f"the {split} data"
        )
    roles, path = training.roles, Path(given).expanduser()
    named = NamedColumns(groups=groups)
    if roles and roles.label and (is_table_file(path) or any(map(is_table_file, path.glob("*")))):
        text = ",".join(roles.inputs) if roles.content == "text" else None
        named = NamedColumns(roles.label, text, features=columns or None, groups=groups)
    return load_data(os.fspath(given), data_dir, named)


def as_sentences(found: Data, training: Data, tokenize: Any) -> Data:
    """Tokens with their sentences, where the training data has those."""
    has_sentences = isinstance(training.train.inputs, Texts) or getattr(training.train.inputs, "sentences", None)
    return with_sentences(found, tokenize) if tokenize and has_sentences else found


def like_training(found: Data, split: Examples, training: Data) -> Examples:
    """A split of the `found` data, in the form of the training inputs and with their class numbers."""
    names = found.class_names or tuple(map(str, range(int(split.labels.max()) + 1)))
    order = training.class_names or tuple(map(str, range(int(training.train.labels.max()) + 1)))
    if not set(names) <= set(order):
        names = as_data_calls(names, training)
    if strangers := [name for name in names if name not in order]:
        raise InputError(
            f"{found.name} has classes that the training data lacks: {listed(strangers)}. Use the training data's "
            f"names: {listed(order)}."
        )
    labels = outputs_of(replace(found, class_names=names), order)[split.labels]
    return Examples(training.train.inputs.conformed(split.inputs, found.name), labels)
