"""Inputs that are made when they are read, as stand-ins for images and decoded files are."""

from collections.abc import Callable

import torch
from torch import Tensor

from vprobe.runtime.gpu_memory import keep_on_gpu
from vprobe.runtime.hardware import free_bytes

# So many numbers of stand-ins are kept for the next model. That is 1,800 photographs, or all small images.
MOST_KEPT_NUMBERS, MOST_KEPT_AT_FIRST = 2**28, 3 * 2**24
# Inputs are kept on a GPU if they take no more than this share of its free memory.
SHARE_OF_A_GPU = 0.25


class OnDemand:
    """So many inputs, which `make` gives by their rows, and alike each time. The first that are read are kept.

    Only one thread may read at a time. `most_numbers` bounds what is kept. Beyond `most_at_first` numbers, an input
    is kept only once it is read again, since a single model reads each stand-in just once.
    """

    def __init__(
        self,
        make: Callable[[Tensor, torch.device], Tensor],
        count: int,
        most_numbers: int = MOST_KEPT_NUMBERS,
        most_at_first: int = MOST_KEPT_AT_FIRST,
    ) -> None:
        self._make = make
        self._most_numbers = most_numbers
        self._most_at_first = most_at_first
        self._was_made = torch.zeros(count, dtype=torch.bool)
        self._filled = 0
        self._kept: Tensor | None = None
        self._slots = torch.full((count,), -1)

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def nbytes(self) -> int:
        """The size of what is kept."""
        return 0 if self._kept is None else self._kept[: self._filled].nbytes

    def read(self, rows: Tensor, device: torch.device) -> Tensor:
        """These inputs on the device. Those that are not kept are made there."""
        is_new = self._slots[rows] < 0
        parts = []
        if not is_new.all():
            kept = self._kept_for(device)
            parts.append(kept.index_select(0, self._slots[rows[~is_new]].to(kept.device)).to(device))
        if is_new.any():
            parts.append(self._make(rows[is_new], device))
            self._keep(rows[is_new], parts[-1])
        if len(parts) == 1:
            return parts[0]
        if parts[0].shape[1:] != parts[1].shape[1:]:
            return self._make(rows, device)  # Only `make` knows how inputs of other shapes share a batch.
        return torch.cat(parts).index_select(0, is_new.argsort(stable=True).argsort().to(device))

    def leave_gpu(self) -> None:
        """Move what is kept to the CPU."""
        self._kept = None if self._kept is None else self._kept.cpu()

    def _keep(self, rows: Tensor, made: Tensor) -> None:
        if self._kept is None:
            # The system gives a page of this memory only once it is written to.
            room = min(len(self), self._most_numbers // made[0].numel())
            self._kept = torch.empty(room, *made.shape[1:], dtype=made.dtype)
        kept, start = self._kept_for(made.device), self._filled
        is_wanted = (start + len(rows)) * made[0].numel() <= self._most_at_first or self._was_made[rows].any()
        self._was_made[rows] = True
        if is_wanted and made.shape[1:] == kept.shape[1:]:
            self._filled = min(len(kept), start + len(rows))
            kept[start : self._filled].copy_(made[: self._filled - start])
            self._slots[rows[: self._filled - start]] = torch.arange(start, self._filled)

    def _kept_for(self, device: torch.device) -> Tensor:
        """What is kept. It moves to a GPU that reads it, if there is room."""
        assert self._kept is not None
        if (
            device.type == "cuda"
            and not self._kept.is_cuda
            and self._kept.nbytes <= SHARE_OF_A_GPU * free_bytes(device)
        ):
            self._kept = self._kept.to(device)
            keep_on_gpu(self)
        return self._kept
