"""The settings of one training run (docs/guides/zoo.md)."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from vprobe.files import digest
from vprobe.models.architectures import PAPER_NETWORKS

# Any other number must be positive.
SHARE, FROM_ZERO = {"ge": 0, "lt": 1}, {"ge": 0, "lt": 2**63}
# The version of DIB's loss. It enters a DIB run's id and hyperparameters, so runs of two losses are never confused.
DIB_MARK = {"dib_revision": 2}
DIB_SETTINGS = ("dib_width", "dib_method", "dib_lr", "dib_optimizer", "dib_redraw")


@dataclass(frozen=True)
class RunSpec:
    """The settings of one training run. None leaves a setting to the architecture or the data set.

    A default must never change, since a run's id is the hash of the settings that differ from the defaults.
    """

    data: str = "cifar10"
    train_size: int | None = None
    label_noise: float = field(default=0.0, metadata=SHARE)
    normalize: str | None = None
    input_size: int | None = None
    augmentation: Literal["none", "flip", "crop", "crop-flip"] = "none"
    randaugment: int = field(default=0, metadata={"ge": 0, "le": 30})
    mixup: float = field(default=0.0, metadata=FROM_ZERO)
    cutmix: float = field(default=0.0, metadata=FROM_ZERO)
    label_smoothing: float = field(default=0.0, metadata=SHARE)

    architecture: str = "nin"
    pretrained: bool = False
    width: int | None = None
    depth: int | None = None
    z_dim: int | None = None
    dropout: float = field(default=0.0, metadata=SHARE)
    head_width: int = 128
    head_depth: int = field(default=2, metadata=FROM_ZERO)
    stochastic: bool = False

    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    lr: float = 1e-3
    lr_decay: float = 100.0
    momentum: float = field(default=0.9, metadata=SHARE)
    weight_decay: float = field(default=0.0, metadata=FROM_ZERO)
    batch_size: int = 64
    max_epochs: int = 300
    stop_loss: float = field(default=0.01, metadata=FROM_ZERO)
    stop_on: Literal["running", "eval"] = "running"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    seed: int = field(default=0, metadata=FROM_ZERO)
    keep: Literal["last", "best"] = "last"
    save_epochs: tuple[int, ...] = ()

    regularizer: Literal["none", "vib", "dib"] = "none"
    beta: float = field(default=0.0, metadata=FROM_ZERO)
    dib_width: int = 128
    dib_method: Literal["unrolled", "reversal"] = "unrolled"
    dib_steps: int = 5
    dib_lr: float = 0.5
    dib_optimizer: Literal["sgd", "adam"] = "sgd"
    dib_redraw: bool = True
    setting: Literal["joint", "two-stage"] = "joint"

    @property
    def id(self) -> str:
        """The name of the run's folder."""
        return digest(self.non_defaults() | (DIB_MARK if self.regularizer == "dib" else {}))

    def non_defaults(self) -> dict[str, Any]:
        """The settings that differ from the defaults."""
        return {name: value for name, value in vars(self).items() if value != getattr(RunSpec, name)}

    def in_effect(self, has_images: bool) -> "RunSpec":
        """A copy in which each setting that cannot change the weights is put back to its default."""
        ignored = {
            "momentum": self.optimizer != "sgd",
            "optimizer": self.optimizer == "adamw" and not self.weight_decay,
            "beta": self.regularizer == "none",
            "stochastic": self.regularizer != "none",
            "head_width": self.head_depth == 0,
            "stop_on": self.stop_loss == 0,
            **dict.fromkeys(DIB_SETTINGS, self.regularizer != "dib"),
            "dib_steps": self.regularizer != "dib" or self.dib_method != "unrolled",
            **dict.fromkeys(("normalize", "input_size"), not has_images),
        }
        return replace(self, **{name: getattr(RunSpec, name) for name, is_ignored in ignored.items() if is_ignored})

    def hparams(self) -> dict[str, Any]:
        """Every setting that has a value and shapes the weights. Runs without DIB all have `dib_revision` 1."""
        settings = {name: value for name, value in vars(self).items() if value is not None and name != "save_epochs"}
        return settings | (DIB_MARK if self.regularizer == "dib" else {"dib_revision": 1})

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
        """Whether the model is an encoder under the paper's head."""
        return self.z_dim is not None or self.architecture in PAPER_NETWORKS
