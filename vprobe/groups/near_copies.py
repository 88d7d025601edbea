"""Placeholder."""

import torch


def near_copies(pool):
    return None


def are_near_copies(pool, others):
    return torch.zeros(len(others), dtype=torch.bool)


def nearest_others(pool, count):
    own = torch.arange(min(count, len(pool)))
    d = torch.cdist(pool.sketches[own], pool.sketches)
    d[own, own] = torch.inf
    return own, d.argmin(1)
