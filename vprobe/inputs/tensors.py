"""Inputs that are one array of numbers, dense or sparse, and need no preprocessing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vprobe.files import joint_sha256
from vprobe.inputs.base import CPU, Coding, Inputs, MakeImages, Preparation, Tensors, bytes_of, rounded_like
from vprobe.inputs.batch import Batch
from vprobe.inputs.fields import Fields
from vprobe.inputs.keys import Keys
from vprobe.inputs.on_demand import OnDemand
from vprobe.runtime.gpu_memory import keep_on_gpu
from vprobe.runtime.hardware import most_bytes


class GpuCopies:
    """An array's copy on each GPU that reads it. All parts of the array share them."""

    def __init__(self) -> None:
        self.by_device: dict[torch.device, Tensor] = {}

    def leave_gpu(self) -> None:
        self.by_device.clear()


@dataclass(frozen=True, eq=False)
class Array(Tensors):
    """A tensor, a NumPy array or a memory-mapped one, with an input a row."""

    values: Any
    copies: GpuCopies = field(default_factory=GpuCopies, repr=False)

    @property
    def stored_count(self) -> int:
        return len(self.values)

    @property
    def example(self) -> Tensor:
        """The first input, in its stored type."""
        return next(self.stored([torch.arange(1)])).values[0]

    @property
    def form(self) -> str:
        return f"plain numbers of shape {tuple(self.example.shape)}"

    @property
    def plan_facts(self) -> tuple[str, ...]:
        return ("scaler",) if self.example.ndim == 1 else ()

    def stored(self, parts: Sequence[Tensor], device: torch.device = CPU) -> Iterator[Batch]:
        on_gpu = self._on_gpu(device)
        for rows in (self.rows[part] for part in parts):
            yield Batch.of(self._read(rows) if on_gpu is None else on_gpu[rows.to(on_gpu.device, non_blocking=True)])

    def _read(self, rows: Tensor) -> Tensor:
        if isinstance(self.values, Tensor):
            return self.values.detach().index_select(0, rows.to(self.values.device)).cpu()
        return torch.from_numpy(np.ascontiguousarray(self.values[rows.numpy()], self.values.dtype.newbyteorder("=")))

    def _on_gpu(self, device: torch.device) -> Tensor | None:
        """All of the values, copied once if they fit. Those that the user holds on a GPU stay there, however large."""
        if device.type == "cpu":
            return None
        if isinstance(self.values, Tensor) and self.values.is_cuda:
            return self.values.detach()
        if device not in self.copies.by_device and self.values.nbytes <= most_bytes(device) / 4:
            is_tensor = isinstance(self.values, Tensor)
            whole = self.values.detach() if is_tensor else self._read(torch.arange(self.stored_count))
            self.copies.by_device[device] = whole.to(device)
            keep_on_gpu(self.copies)
        return self.copies.by_device.get(device)

    def hashed(self) -> bytes:
        return joint_sha256(bytes_of(batch.values) for batch in self.stored(torch.arange(len(self)).split(64)))

    def whole(self) -> Tensor:
        """All of the inputs as one tensor, in their stored type."""
        return next(self.stored([torch.arange(len(self))])).values

    def like(self, values: Tensor) -> "Array":
        """Other inputs, held in the same type as these."""
        if isinstance(self.values, Tensor):
            return Array(values.to(self.values))
        return Array(values.numpy().astype(self.values.dtype, copy=False))

    def plain(self) -> Any:
        return self.like(self.whole()).values

    def matrix(self) -> np.ndarray:
        return self.whole().double().numpy() if self.example.ndim == 1 else super().matrix()

    def tensors(self, preparation: Preparation) -> Tensors:
        return self._as_tokens().tensors(preparation) if self._may_be_tokens(preparation) else self

    def coding(self, preparation: Preparation) -> Coding:
        if self._may_be_tokens(preparation):
            return self._as_tokens().coding(preparation)
        return ArrayCoding(self, preparation.has_codes or self.example.is_floating_point())

    def keys_for(self, preparation: Preparation) -> Keys:
        return self.tensors(preparation).keys

    def _may_be_tokens(self, preparation: Preparation) -> bool:
        """Whether a network may read the rows as padded sequences."""
        return preparation.arrange is not None and self.example.ndim == 1 and not self.example.is_floating_point()

    def _as_tokens(self) -> Fields:
        return Fields({"input": replace(self, chosen=None).whole()}, positional=1, chosen=self.chosen)

    def conformed(self, other: Inputs, name: str) -> Inputs:
        if other.columns and self.example.shape == (len(other.columns),):
            other = Array(other.matrix())
        super().conformed(other, name)
        if not isinstance(other, Array) or self.example.ndim > 1 or type(other.values) is type(self.values):
            return other
        # An estimator may read a sparse matrix's absent entries otherwise than zeros.
        values = other.whole()
        return self.like(values) if self.example.is_floating_point() or (values % 1 == 0).all() else other

    def scrambled(self) -> Inputs:
        if self.example.ndim > 1:
            return self
        values = self.whole()
        return self.like(values.where(torch.arange(values.shape[1]) % 2 == 0, values.roll(1, 0)))


@dataclass(frozen=True, eq=False)
class SparseArray(Array):
    """A SciPy matrix in compressed rows. A network reads it dense, and an estimator gets it sparse."""

    @property
    def stored_count(self) -> int:
        return int(self.values.shape[0])

    def stored(self, parts: Sequence[Tensor], device: torch.device = CPU) -> Iterator[Batch]:
        return (Batch.of(torch.from_numpy(self.take(part).plain().toarray())) for part in parts)

    def hashed(self) -> bytes:
        matrix = self.plain()
        return joint_sha256(part.tobytes() for part in (matrix.indptr, matrix.indices, matrix.data))

    def like(self, values: Tensor) -> Array:
        return SparseArray(type(self.values)(values.numpy(), dtype=self.values.dtype))

    def plain(self) -> Any:
        return self.values[self.rows.numpy()]


@dataclass(frozen=True, eq=False)
class MadeArray(Array):
    """Inputs whose `values` are `OnDemand`. An estimator gets them in the type of `original`."""

    original: Array | None = None

    def stored(self, parts: Sequence[Tensor], device: torch.device = CPU) -> Iterator[Batch]:
        return (Batch.of(self.values.read(self.rows[part], device)) for part in parts)

    def like(self, values: Tensor) -> Array:
        return self.original.like(values) if self.original else Array(values)


class ArrayCoding(Coding):
    """An array is its own numbers. Unless it `keeps_type`, its whole numbers are blended as amounts."""

    def __init__(self, like: Array, keeps_type: bool) -> None:
        self._like = like
        self._keeps_type = keeps_type
        self._dtype = like.example.dtype
        self.key = keeps_type, str(self._dtype), like.example.shape

    def encode(self, inputs: Array) -> Tensors:
        return inputs if self._keeps_type else Array(inputs.whole().double())

    def compact(self, batch: Batch) -> Batch:
        return rounded_like(batch, self._dtype)

    def decode(self, batches: list[Batch]) -> Inputs:
        return self._like.like(torch.cat([batch.values for batch in batches]))

    def on_demand(self, make: MakeImages, count: int) -> Inputs:
        made = OnDemand(lambda rows, device: make(rows, device, None).values.to(self._dtype), count)
        return MadeArray(made, original=self._like)
