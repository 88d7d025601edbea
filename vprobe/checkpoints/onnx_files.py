"""ONNX files, which ONNX Runtime runs on the CPU: networks, and estimators that were converted from scikit-learn's."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vprobe.checkpoints.unpickle import COPY_AGAIN, refuse_failed_download
from vprobe.errors import InputError, as_input_error
from vprobe.models.sealed import Port, Sealed

_OF_SCORES = re.compile(r"(output_|class_)?(logit|prob|score|pred).*", re.IGNORECASE)


def read_onnx(path: Path) -> tuple[Any, list[Path]]:
    """The file's network or estimator, and its files. Large weights lie in others beside it."""
    with as_input_error(f"{path}: an ONNX model", "Install the `onnx` extra, or onnx and onnxruntime.", ImportError):
        import onnx
        import onnxruntime
    refuse_failed_download(path)
    with as_input_error(f"{path}: not a whole ONNX file", COPY_AGAIN, Exception):
        graph = onnx.load(path, "protobuf", load_external_data=False).graph
    places = {entry.value for each in graph.initializer for entry in each.external_data if entry.key == "location"}
    if lacking := [place for place in places if not (path.parent / place).is_file()]:
        raise InputError(f"{path}: its weights are in {lacking[0]}, which is not beside it. Copy that file too.")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    settings.log_severity_level = 4  # Its errors are raised, and need not be printed too.
    # Threads that spin would take the cores from the making of stand-ins.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with as_input_error(f"{path}: ONNX Runtime cannot load it", "Export it again, or upgrade onnxruntime.", Exception):
        session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    classes = _classes_in(graph)
    # A quantized copy has the same matrices and kernels as its original, and so counts as the same architecture.
    size = sum(math.prod(each.dims) for each in graph.initializer if len(each.dims) > 1)
    model = OnnxEstimator(session, classes) if classes else _network(session, size)
    return model, [path, *(path.parent / place for place in sorted(places))]


def _classes_in(graph: Any) -> list[Any]:
    """The labels that a converted estimator predicts. A network has none."""
    for node in reversed(graph.node):
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_") and (attribute.ints or attribute.strings):
                return list(attribute.ints) or [label.decode() for label in attribute.strings]
    return []


def _network(session: Any, size: int) -> Sealed:
    outputs = [each.name for each in session.get_outputs() if _type_of(each).kind == "f"]
    if not outputs or any(_type_of(each).kind == "O" for each in session.get_inputs()):
        raise InputError(
            "its graph takes text, or gives no scores. Give --model FILE.py:CALLABLE, which takes the file's `path` "
            "and returns a function from inputs to logits or probabilities."
        )
    outputs = list(filter(_OF_SCORES.fullmatch, outputs))[:1] or outputs
    ports = list(map(_port, session.get_inputs()))

    def run(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        arrays = {port.name: tensor.cpu().numpy() for port, tensor in zip(ports, tensors, strict=True)}
        return list(map(torch.from_numpy, session.run(outputs, arrays)))

    return Sealed("ONNX", run, ports, size, gives_logits="logit" in outputs[0].lower())


def _port(described: Any) -> Port:
    shape = tuple(length if isinstance(length, int) and length > 0 else None for length in described.shape)
    return Port(described.name, shape or (None,), torch.from_numpy(np.empty(0, _type_of(described))).dtype)


def _type_of(described: Any) -> np.dtype:
    """NumPy's type for an input or an output. Strings, sequences and maps are objects."""
    name = described.type.removeprefix("tensor(").removesuffix(")")
    name = {"float": "float32"}.get(name, name)
    return np.dtype(name if name in np.sctypeDict else object)


class OnnxEstimator:
    """A converted estimator with scikit-learn's methods. It takes one matrix, or an input for each column."""

    def __init__(self, session: Any, classes: list[Any]) -> None:
        self._session = session
        self.classes_ = np.array(classes)
        if len(session.get_inputs()) > 1:
            self.feature_names_in_ = [each.name for each in session.get_inputs()]

    def predict(self, rows: Any) -> np.ndarray:
        """The label of each row."""
        return np.asarray(self._run(rows)[0])

    def predict_proba(self, rows: Any) -> np.ndarray:
        """The probabilities of the classes. An estimator that gives margins gets their softmax."""
        scores = self._run(rows)[1]
        if isinstance(scores, list):
            scores = np.array([[row[label] for label in self.classes_.tolist()] for row in scores])
        if scores.size == len(scores):
            scores = np.stack([np.zeros(len(scores)), scores.ravel()], 1)  # It is the margin of the second class.
        are_probabilities = (scores > -1e-6).all() and np.allclose(scores.sum(1), 1, atol=1e-3)
        return scores if are_probabilities else torch.from_numpy(scores).softmax(1).numpy()

    def _run(self, rows: Any) -> list[Any]:
        inputs, arrays = self._session.get_inputs(), {}
        for each in inputs:
            cells = np.asarray(rows[each.name] if len(inputs) > 1 else rows, _type_of(each))
            arrays[each.name] = cells.reshape(len(cells), -1) if len(each.shape) == 2 else cells
        return list(self._session.run(None, arrays))
