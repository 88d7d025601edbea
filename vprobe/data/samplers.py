"""The examples behind a loader, whatever shuffles them or deals them to several processes."""

import copy
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, RandomSampler, WeightedRandomSampler


def keys_of(loader: DataLoader) -> list[Any]:
    """Every example that the loader gives to any process, once. Shuffling, reweighting and drop_last lose none."""
    sampler = _innermost(loader.batch_sampler)
    if isinstance(sampler, WeightedRandomSampler):
        return sampler.weights.nonzero().flatten().tolist()
    if isinstance(sampler, RandomSampler):
        return list(range(len(sampler.data_source)))
    if isinstance(sampler, DistributedSampler) or (hasattr(sampler, "num_replicas") and hasattr(sampler, "dataset")):
        return list(range(len(sampler.dataset)))  # type: ignore[arg-type]
    # Drawing from a sampler may advance its own generator, and so change the user's training. A copy is drawn from.
    drawn = list(copy.deepcopy(sampler, {id(loader.dataset): loader.dataset}))
    return sorted({int(key) for item in drawn for key in (item if _is_batch(item) else [item])})


def whole_stream(loader: DataLoader) -> DataLoader:
    """Accelerate's loader gives one process's part, and counts its passes to seed the next. This one does neither."""
    if not hasattr(loader, "base_dataloader"):
        return loader
    dataset: Any = loader.dataset
    is_shard = isinstance(dataset, IterableDataset) and hasattr(dataset, "process_index")
    return DataLoader(dataset.dataset if is_shard else dataset, loader.batch_size or 1, collate_fn=loader.collate_fn)


def _innermost(sampler: Any) -> Any:
    """Lightning keeps the user's sampler in a data set of its own. Other wrappers keep it under a plain name."""
    held = (getattr(getattr(sampler, "dataset", None), "_sampler", None), *_wrapped_by(sampler))
    inner = next((each for each in held if each is not None), None)
    return sampler if inner is None else _innermost(inner)


def _wrapped_by(sampler: Any) -> tuple[Any, Any]:
    return getattr(sampler, "batch_sampler", None), getattr(sampler, "sampler", None)


def _is_batch(item: Any) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0
