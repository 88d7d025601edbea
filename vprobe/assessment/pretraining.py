"""Whether a model of text knows words that its training set lacks."""

import torch
from torch import nn

from vprobe.inputs.base import Inputs
from vprobe.models.model import Model
from vprobe.models.torch_model import TorchModel

SAMPLE, FEWEST_UNUSED = 2000, 1000


def knows_other_words(model: Model, train: Inputs) -> bool:
    """Whether the embeddings of tokens that training never saw have structure, as only pretrained ones do.

    The largest eigenvalue of random ones is near (1 + √(width/rows))² times the mean (Marchenko and Pastur 1967).
    """
    if not isinstance(model, TorchModel):
        return False
    modules = model.classifier.model.modules()
    tables = [module.weight for module in modules if isinstance(module, nn.Embedding | nn.EmbeddingBag)]
    table = max(tables, key=len, default=torch.empty(0))
    if len(table) < FEWEST_UNUSED:
        return False
    used = torch.cat([batch.values.flatten().unique() for batch in model.tensors(train).batches(256)])
    unused = (~torch.isin(torch.arange(len(table)), used)).nonzero()[:, 0]
    if len(unused) < FEWEST_UNUSED:
        return False
    rows = table[unused[:: max(1, len(unused) // SAMPLE)].to(table.device)].cpu()
    eigenvalues = torch.linalg.svdvals(rows).square()
    return bool(eigenvalues[0] > 2 * (1 + (rows.shape[1] / len(rows)) ** 0.5) ** 2 * eigenvalues.mean())
