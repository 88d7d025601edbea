"""Any classifier as an encoder and a head. It works on a copy, so the user's model is never touched."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from vprobe.data.split import Split
from vprobe.errors import InputError, NotApplicable, brief, unknown
from vprobe.models.folding import clone, folded
from vprobe.models.networks import Network
from vprobe.models.outputs import LastProduct, Reading, find_head, hooked, predicts_alike
from vprobe.runtime.randomness import seeded

LAST_PRODUCT = "(the last matrix product)"


class WrongInput(InputError):
    @classmethod
    def of(cls, x: Tensor, error: Exception) -> "WrongInput":
        shape = tuple(x.shape[1:])
        return cls(f"the model fails on inputs of shape {shape} ({brief(error)}). Check the data and the input size.")


class Classifier:
    def __init__(self, model: nn.Module, x: Tensor, head: str | None = None, classes: int | None = None) -> None:
        """`x` is a few inputs, on the device to compute on. `classes` helps to find the logits in a tuple."""
        if not isinstance(model, nn.Module):
            raise InputError(f"the model is a {type(model).__name__}. Give a torch.nn.Module.")
        while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(model, "_orig_mod"):
            model = model._orig_mod if hasattr(model, "_orig_mod") else model.module  # type: ignore[assignment]
        check_finite(model.state_dict())
        self.model = clone(model).to(x.device).float().eval()
        for weight in self.model.parameters():
            weight.requires_grad_(False).grad = None
        self.example, self.channels_last = x, False
        self.batch_size = max(4, min(1024, (400_000 if x.device.type == "cpu" else 8_000_000) // x[0].numel()))
        with torch.no_grad(), seeded("splitting"):
            try:
                with LastProduct() as watched:
                    output = self.model(x.clone())
            except Exception as error:
                raise WrongInput.of(x, error) from error
            self.reading = Reading(output, len(x), classes, watched.last == torch.ops.aten.sigmoid.default)
            self._logits = self.reading(output, len(x))
            self._require_finite(x, self._logits)
            self.classes = self._logits.shape[1]
            self.head_name = self._find_head(head, watched)
            self._try_channels_last()

    @property
    def head(self) -> nn.Module | None:
        return None if self.head_name in (None, LAST_PRODUCT) else self.model.get_submodule(str(self.head_name))

    @cached_property
    def folded(self) -> nn.Module:
        """The same function with BatchNorms folded, where that can be done."""
        with suppress(Exception), torch.no_grad(), seeded("splitting"):
            candidate = folded(self.model, self.example.clone()).requires_grad_(False)
            features, logits = self.both(self.example, candidate)
            expected = self.both(self.example, self.model)[0]
            same = features is None or expected is None or (features - expected).norm() <= 2e-3 * expected.norm()
            if same and predicts_alike(logits, self._logits):
                return candidate
        return self.model

    def logits(self, x: Tensor, model: nn.Module | None = None) -> Tensor:
        return self.reading((self.folded if model is None else model)(self._laid_out(x)), len(x))

    def both(self, x: Tensor, model: nn.Module | None = None) -> tuple[Tensor | None, Tensor]:
        """The representation, flattened, or None where no head was found; and the logits."""
        model = self.folded if model is None else model
        if self.head_name is None:
            return None, self.logits(x, model)
        if isinstance(model, Network) and self.head_name == "head":
            return model.both(self._laid_out(x))
        if self.head_name == LAST_PRODUCT:
            with LastProduct() as watched:
                logits = self.logits(x, model)
            return watched.operand, logits
        seen: list[Tensor] = []
        head = model.get_submodule(self.head_name)
        with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].flatten(1).clone())):
            logits = self.logits(x, model)
        return seen[-1], logits

    def features(self, x: Tensor, model: nn.Module | None = None) -> Tensor:
        features = self.both(x, model)[0]
        if features is None:
            raise NotApplicable("no module of the model turns a representation into the logits: name one with --head")
        return features

    @contextmanager
    def noise_on(self) -> Iterator[None]:
        """Dropout and sampling as in training, with BatchNorm's statistics left fixed."""
        with ExitStack() as restore:
            restore.callback(self.folded.eval)
            for module in self.folded.modules():
                module.training = not isinstance(module, _NormBase)
            yield

    @cached_property
    def has_noise(self) -> bool:
        with torch.no_grad(), seeded("noise check"), self.noise_on():
            first, *others = (self.features(self.example) for _ in range(4))
        return any((first - other).norm() > 1e-6 * first.norm() for other in others)

    def require_finite(self, split: Split, logits: Tensor) -> None:
        """Name the layer in which the first example with broken logits breaks."""
        if len(broken := (~logits.isfinite().all(1)).nonzero()[:1, 0].cpu()):
            self._require_finite(split.inputs(broken, logits.device), logits)

    def _require_finite(self, x: Tensor, logits: Tensor) -> None:
        if logits.isfinite().all():
            return
        if not x.isfinite().all():
            raise InputError("the inputs hold NaN or infinity. Check the data and its preprocessing.")
        culprits = []

        def after(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor) and not output.isfinite().all():
                culprits.append(f"layer {name!r}")

        with hooked(self.model, after=after):
            self.model(x)
        raise InputError(f"{[*culprits, 'the model'][0]} outputs NaN or infinity. Check the weights and the inputs.")

    def _find_head(self, given: str | None, watched: LastProduct) -> str | None:
        if given is None and isinstance(self.model, Network):
            return "head"
        names = dict(self.model.named_modules())
        if given is not None and (not given or given not in names):
            raise InputError(f"--head: {unknown('module', given, set(names) - {''})}")
        name = given or find_head(self.model, self.example.clone(), self._logits)
        if name is not None and (self._splits_at(name) or (name == "head" and isinstance(self.model, Network))):
            return name
        if given is not None:
            raise InputError(f"--head {given}: its output is not the model's. Name the module that gives the logits.")
        fits = watched.operand is not None and len(watched.operand) == len(self.example)
        return LAST_PRODUCT if fits and predicts_alike(watched.result, self._logits) else None

    def _splits_at(self, name: str) -> bool:
        """Whether head(encoder(x)) equals model(x)."""
        head, seen = self.model.get_submodule(name), []
        try:
            with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone())):
                logits = self.logits(self.example, self.model)
            return predicts_alike(head(seen[-1]), logits)
        except Exception:
            return False

    def _try_channels_last(self) -> None:
        """It is faster, but a model that calls `view` on a feature map cannot take it."""
        if self.example.ndim != 4 or not any(isinstance(module, nn.Conv2d) for module in self.model.modules()):
            return
        with suppress(RuntimeError):
            candidate = clone(self.model).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            output = candidate(self.example.clone(memory_format=torch.channels_last))
            if predicts_alike(self.reading(output, len(self.example)), self._logits):
                self.model, self.channels_last = candidate, True

    def _laid_out(self, x: Tensor) -> Tensor:
        """Always a copy, since some models change their input in place."""
        return x.clone(memory_format=torch.channels_last if self.channels_last else torch.contiguous_format)


def check_finite(weights: dict[str, Any]) -> None:
    for name, value in weights.items():
        # Attention masks hold −∞ by design.
        if isinstance(value, Tensor) and value.is_floating_point() and not value.is_meta and value.numel():
            broken = value.isnan().any() or ("mask" not in name and value.isinf().any())
            if broken:
                raise InputError(f"layer {name!r} holds NaN or infinity: training diverged. Use an earlier checkpoint.")
