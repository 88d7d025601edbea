"""The settings of one training run (docs/zoo.md)."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from vprobe.models.architectures import PAPER_NETWORKS
from vprobe.runtime.files import digest


@dataclass(frozen=True)
class RunSpec:
    """None leaves a setting to the architecture or the data set.

    A default must never change, since a run's id is the hash of the settings that differ from the defaults.
    """

    data: str = "cifar10"
    train_size: int | None = None
    label_noise: float = 0.0
    normalize: str | None = None
    input_size: int | None = None
    augmentation: Literal["none", "flip", "crop", "crop-flip"] = "none"

    architecture: str = "nin"
    width: int | None = None
    depth: int | None = None
    z_dim: int | None = None
    dropout: float = 0.0
    head_width: int = 128
    head_depth: int = 2
    stochastic: bool = False

    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    lr: float = 1e-3
    lr_decay: float = 100.0
    momentum: float = 0.9
    weight_decay: float = 0.0
    batch_size: int = 64
    max_epochs: int = 300
    stop_loss: float = 0.01
    stop_on: Literal["running", "eval"] = "running"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    seed: int = 0

    regularizer: Literal["none", "vib", "dib"] = "none"
    beta: float = 0.0
    dib_width: int = 128
    dib_method: Literal["unrolled", "reversal"] = "unrolled"
    dib_steps: int = 5
    dib_lr: float = 0.5
    setting: Literal["joint", "two-stage"] = "joint"

    @property
    def id(self) -> str:
        return digest(self.given())

    def given(self) -> dict[str, Any]:
        """The settings that differ from the defaults."""
        values = asdict(self)
        return {field.name: values[field.name] for field in fields(self) if values[field.name] != field.default}

    def hparams(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def model_args(self, classes: int, shape: tuple[int, ...]) -> dict[str, Any]:
        """The arguments of `vprobe.models.architectures.build`."""
        args: dict[str, Any] = {"classes": classes, "shape": list(shape), "dropout": self.dropout}
        args |= {name: getattr(self, name) for name in ("width", "depth", "z_dim") if getattr(self, name) is not None}
        if self.has_mlp_head:
            gaussian = self.stochastic or self.regularizer != "none"
            args |= {"head_width": self.head_width, "head_depth": self.head_depth, "stochastic": gaussian}
            # Without it an encoder hides information from gradient descent by its scale alone (appendix E.3).
            args["z_norm"] = gaussian
        return args

    @property
    def has_mlp_head(self) -> bool:
        return self.z_dim is not None or self.architecture in PAPER_NETWORKS
