from torch import nn

from vprobe.models.architectures import build


def mlp():
    return nn.Sequential(
        nn.Flatten(), nn.Linear(64, 12), nn.BatchNorm1d(12), nn.ReLU(), nn.Dropout(0.1), nn.Linear(12, 10)
    )


def gaussian():
    return build("mlp", 10, (1, 8, 8), width=12, depth=1, z_dim=10, head_depth=0, stochastic=True, z_norm=True)
