"""Labelled examples beside the training set, such as a validation set, from anything that training data may be."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from vprobe.data.examples import Data, Examples, NamedColumns, check_size
from vprobe.data.loading import is_table_file, load_data
from vprobe.data.numbering import UNLABELLED, as_data_calls, outputs_of
from vprobe.data.objects import as_data
from vprobe.errors import InputError, listed, naming


def read_labelled(given: Any, title: str, training: Data, data_dir: str | None, groups: str | None) -> Data:
    """The data that a name, a path or an object holds. `groups` names a column that is no input."""
    columns = training.train.inputs.columns
    if not isinstance(given, str | os.PathLike):
        with naming(title):
            return replace(as_data(given, None, columns, bool(training.class_names), groups), name=title)
    roles, path = training.roles, Path(given).expanduser()
    named = NamedColumns(groups=groups)
    if roles and roles.label and (is_table_file(path) or any(map(is_table_file, path.glob("*")))):
        text = ",".join(roles.inputs) if roles.content == "text" else None
        named = NamedColumns(roles.label, text, features=columns or None, groups=groups)
    return load_data(os.fspath(given), data_dir, *named)


def like_training(found: Data, split: Examples, training: Data) -> Examples:
    """A split of the `found` data, in the form of the training inputs and with their class numbers."""
    names = found.class_names or tuple(map(str, range(int(split.labels.max()) + 1)))
    order = training.class_names or tuple(map(str, range(int(training.train.labels.max()) + 1)))
    if not set(names) <= {*order, UNLABELLED}:
        names = as_data_calls(names, training)
    if strangers := [name for name in names if name not in (*order, UNLABELLED)]:
        raise InputError(
            f"{found.name} has classes that the training data lacks: {listed(strangers)}. "
            f"Call them as it does: {listed(order)}."
        )
    labels = outputs_of(replace(found, class_names=names), order)[split.labels]
    examples = Examples(training.train.inputs.conformed(split.inputs, found.name), labels).labelled()
    check_size(len(examples), found.name)
    return examples
