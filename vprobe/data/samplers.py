"""The examples behind a loader, whatever shuffles them or deals them to several processes."""

import copy
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, RandomSampler, WeightedRandomSampler

FRAMEWORKS = ("torch", "lightning", "lightning_fabric", "pytorch_lightning", "accelerate", "transformers")


def keys_of(loader: DataLoader) -> list[Any]:
    """Every example that the loader gives to any process, once. Shuffling, reweighting and drop_last lose none."""
    return _keys(loader.batch_sampler, loader.dataset)


def _keys(sampler: Any, dataset: Any) -> list[Any]:
    inner = _inside(sampler)
    # A framework's wrapper only batches or deals out. A user's may also leave examples out.
    if inner is not None and sampler.__iter__.__module__.partition(".")[0] in FRAMEWORKS:
        return _keys(inner, dataset)
    if isinstance(sampler, WeightedRandomSampler):
        return sampler.weights.nonzero().flatten().tolist()
    if isinstance(sampler, RandomSampler):
        return list(range(len(sampler.data_source)))
    if isinstance(sampler, DistributedSampler) or (hasattr(sampler, "num_replicas") and hasattr(sampler, "dataset")):
        return list(range(len(sampler.dataset)))  # type: ignore[arg-type]
    # Drawing from a sampler may advance its own generator, and so change the user's training. A copy is drawn from.
    replaced = {id(dataset): dataset}
    if inner is not None:
        innermost = _innermost(inner)
        replaced[id(innermost)] = _keys(innermost, dataset)
    drawn = list(copy.deepcopy(sampler, replaced))
    return sorted({int(key) for item in drawn for key in (item if _is_batch(item) else [item])})


def whole_stream(loader: DataLoader) -> DataLoader:
    """A loader of all of a stream. Accelerate's gives one process's part, and counts its passes to seed the next."""
    if not hasattr(loader, "base_dataloader"):
        return loader
    dataset: Any = loader.dataset
    is_shard = isinstance(dataset, IterableDataset) and hasattr(dataset, "process_index")
    return DataLoader(dataset.dataset if is_shard else dataset, loader.batch_size or 1, collate_fn=loader.collate_fn)


def _innermost(sampler: Any) -> Any:
    inner = _inside(sampler)
    return sampler if inner is None else _innermost(inner)


def _inside(sampler: Any) -> Any:
    """The sampler that a wrapper holds. Lightning keeps it in a data set of its own, and others under a plain name."""
    in_dataset = getattr(getattr(sampler, "dataset", None), "_sampler", None)
    held = in_dataset, getattr(sampler, "batch_sampler", None), getattr(sampler, "sampler", None)
    return next((each for each in held if each is not None), None)


def _is_batch(item: Any) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0
