"""How many examples go through a model at once."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import nn

from vprobe.errors import is_out_of_memory
from vprobe.inputs.base import USUAL_TOKENS
from vprobe.inputs.batch import Batch
from vprobe.runtime.hardware import free_bytes
from vprobe.runtime.progress import log

T = TypeVar("T")
NUMBERS_IN_A_CPU_CACHE, SEQUENCES_ON_A_CPU = 2**20, 128
LARGEST_BATCH, MOST_SEQUENCES = 1024, 2048
# A pass without gradients holds a few activations at once, and libraries want room for their own.
ACTIVATIONS_HELD = 16


class BatchSize:
    """The most examples in a batch. It counts sequences of 16 tokens, and longer ones come in smaller batches."""

    def __init__(self, examples: int) -> None:
        self.examples = examples

    @classmethod
    def suiting(cls, model: nn.Module, example: Batch, largest_result: int) -> "BatchSize":
        """The size that suits a model, whose largest activation on `example` has `largest_result` entries.

        On a GPU, the batch fits the free memory. On a CPU it fits the cache, unless reading the weights anew for each
        batch costs more.
        """
        device = example.values.device
        each = max(largest_result, example.values.numel()) // len(example)
        if device.type == "cuda":
            each = each * USUAL_TOKENS // example.values.shape[1] if example.is_tokens else each
            room = free_bytes(device) // (4 * ACTIVATIONS_HELD * max(1, each))
            # A power of two stays the same when the free memory changes a little.
            return cls(
                min(MOST_SEQUENCES if example.is_tokens else LARGEST_BATCH, 2 ** (max(1, room).bit_length() - 1))
            )
        if example.is_tokens:
            return cls(SEQUENCES_ON_A_CPU)
        room = max(NUMBERS_IN_A_CPU_CACHE, sum(weight.numel() for weight in model.parameters()) // 2)
        return cls(max(4, min(LARGEST_BATCH, room // each)))

    def halved_until_done(self, work: Callable[[], T]) -> T:
        """Do work that reads `examples`, and again with half as many whenever memory runs out."""
        while True:
            try:
                return work()
            except Exception as error:
                if not is_out_of_memory(error) or self.examples == 1:
                    raise
            # Only here has the error let go of the failed batch.
            self.examples //= 2
            log.info(f"out of memory: trying again in batches of {self.examples}")
            torch.cuda.empty_cache()
