"""Any classifier as an encoder and a head. It works on a copy, so the user's model is never touched."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.data.batch import Batch
from vprobe.errors import InputError, NotApplicable, explained, unknown
from vprobe.models.effective import clone, effective_copy, with_gradients
from vprobe.models.folding import folded
from vprobe.models.networks import Network
from vprobe.models.outputs import Operations, Reading, as_logits, find_head, hooked, predicts_alike
from vprobe.runtime.hardware import without_cudnn
from vprobe.runtime.randomness import seeded

LAST_PRODUCT = "(the last matrix product)"
NUMBERS_IN_A_BATCH = {"cpu": 2**21, "cuda": 2**25}
SEQUENCES_IN_A_BATCH = {"cpu": 128, "cuda": 2048}


class WrongInput(InputError):
    """The model cannot take inputs of this form."""


def blaming_input(x: Batch) -> AbstractContextManager[None]:
    """Guards a call of the user's model."""
    what = f"the model fails on inputs of shape {tuple(x.values.shape[1:])}"
    return explained(what, "Check the data and the input size.", Exception, blame=WrongInput)


class Classifier:
    """`example` is a few inputs, on the device to compute on. `classes` helps to find the logits in a tuple."""

    def __init__(
        self, model: nn.Module, example: Batch | Tensor, head: str | None = None, classes: int | None = None
    ) -> None:
        check_finite(model.state_dict())
        self.example, self.channels_last = Batch.of(example), False
        values = self.example.values
        with torch.no_grad(), seeded("splitting"):
            self.model = effective_copy(model).to(values.device)
            with blaming_input(self.example), Operations() as watched:
                output = self.example.feed(self.model)
            self._is_recurrent = any(map(_is_recurrent, self.model.modules()))
            self.reading = Reading.of(output, watched, len(values), classes)
            self.takes_one = self._takes_one_example()
            self.example_logits = self.logits(self.example, self.model)
            self.require_finite(self.example, self.example_logits)
            self.classes = self.example_logits.shape[1]
            self.head_name = self._find_head(head, watched)
            self._try_channels_last()
            self.batch_size = _batch_size(self.model, self.example, watched.most_numbers)

    @property
    def head(self) -> nn.Module | None:
        """The module whose input is the representation, if a module it is."""
        return None if self.head_name in (None, LAST_PRODUCT) else self.model.get_submodule(str(self.head_name))

    @cached_property
    def folded(self) -> nn.Module:
        """The same function with BatchNorms folded, or `model` itself where that cannot be done."""
        if isinstance(self.model, torch.jit.ScriptModule):
            return self.model
        with suppress(WrongInput), blaming_input(self.example), torch.no_grad(), seeded("splitting"):
            candidate = with_gradients(folded(self.model, self.example), False)
            features, logits = self.encode(self.example, candidate)
            expected, _ = self.encode(self.example, self.model)
            same = features is None or expected is None or (features - expected).norm() <= 2e-3 * expected.norm()
            if same and predicts_alike(logits, self.example_logits):
                return candidate
        return self.model

    def scores(self, x: Batch, model: nn.Module) -> Tensor:
        """(examples, outputs): what the model computes before any closing sigmoid or softmax."""
        if len(x) == 1 and not self.takes_one:
            return self.scores(x[[0, 0]], model)[:1]
        with without_cudnn() if self._is_recurrent and torch.is_grad_enabled() else nullcontext():
            return self.reading.scores(lambda: self._laid_out(x).feed(model), len(x))

    def logits(self, x: Batch | Tensor, model: nn.Module | None = None) -> Tensor:
        """(examples, classes), from the folded model or from `model`, a copy of either."""
        scores = self.scores(self._as_batch(x), self.folded if model is None else model)
        return as_logits(scores.float(), self.reading.probabilities)

    def encode(self, x: Batch | Tensor, model: nn.Module | None = None) -> tuple[Tensor | None, Tensor]:
        """The representation, flattened, or None where no head was found; and the logits."""
        x, model = self._as_batch(x), self.folded if model is None else model
        if self.head_name is None:
            return None, self.logits(x, model)
        if isinstance(model, Network) and self.head_name == "head":
            return self._laid_out(x).feed(model.features_and_logits)
        if self.head_name == LAST_PRODUCT:
            with Operations() as watched:
                logits = self.logits(x, model)
            seen: list[Any] = [watched.operand]
        else:
            seen, head = [], model.get_submodule(self.head_name)
            with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone())):
                logits = self.logits(x, model)
        return self._head_input(x, seen[-1][: len(x)], self.head).flatten(1).float(), logits

    both = encode  # Its name in release 0.1.

    def features(self, x: Batch | Tensor, model: nn.Module | None = None) -> Tensor:
        """The representation alone."""
        features, _ = self.encode(x, model)
        if features is None:
            raise NotApplicable("no module of the model turns a representation into the logits: name one with --head")
        return features

    @contextmanager
    def noise_on(self) -> Iterator[None]:
        """Dropout and sampling as in training, with BatchNorm's statistics left fixed."""
        with ExitStack() as restore:
            restore.callback(self.folded.eval)
            for module in self.folded.modules():
                module.training = not hasattr(module, "running_mean")
            yield

    @cached_property
    def has_noise(self) -> bool:
        """Whether the encoder has dropout or sampling."""
        with torch.no_grad(), seeded("noise check"), self.noise_on():
            first, *others = (self.features(self.example) for _ in range(4))
        return any((first - other).norm() > 1e-6 * first.norm() for other in others)

    def require_finite(self, x: Batch, logits: Tensor) -> None:
        """Name the first layer that gives NaN or infinity on `x`, if the logits hold any."""
        if logits.isfinite().all():
            return
        if not x.values.isfinite().all():
            raise InputError("the inputs hold NaN or infinity. Check the data and its preprocessing.")
        culprits = []

        def after(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor) and not output.isfinite().all():
                culprits.append(f"layer {name!r}")

        with hooked(self.model, after=after):
            x.feed(self.model)
        raise InputError(f"{[*culprits, 'the model'][0]} outputs NaN or infinity. Check the weights and the inputs.")

    def _find_head(self, given: str | None, watched: Operations) -> str | None:
        if given is None and isinstance(self.model, Network):
            return "head"
        names = dict(self.model.named_modules())
        if given is not None and (not given or given not in names):
            raise InputError(f"--head: {unknown('module', given, set(names) - {''})}")
        name = given or find_head(self.model, self.example, self.example_logits)
        if name is not None and (self._splits_at(name) or (name == "head" and isinstance(self.model, Network))):
            return name
        if given is not None:
            raise InputError(f"--head {given}: its output is not the model's. Name the module that gives the logits.")
        fits = watched.operand is not None and len(watched.operand) == len(self.example)
        return LAST_PRODUCT if fits and predicts_alike(watched.result, self.example_logits) else None

    def _splits_at(self, name: str) -> bool:
        """Whether head(encoder(x)) equals model(x)."""
        head, seen = self.model.get_submodule(name), []
        with suppress(WrongInput), blaming_input(self.example):
            with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone())):
                logits = self.logits(self.example, self.model)
            return predicts_alike(head(self._head_input(self.example, seen[-1], head).float()), logits)
        return False

    def _as_batch(self, x: Any) -> Batch:
        """A plugin hands back the plain form that it was given."""
        return x if isinstance(x, Batch) else replace(Batch.of(x), positional=self.example.positional)

    @staticmethod
    def _head_input(x: Batch, seen: Tensor, head: nn.Module | None) -> Tensor:
        """A language model runs its linear head on every token, and keeps the last."""
        return x.at_last_token(seen) if isinstance(head, nn.Linear) else seen

    def _takes_one_example(self) -> bool:
        """A model that calls `squeeze()` loses the axis of examples when there is only one."""
        with suppress(InputError), blaming_input(self.example):
            output = self.example[:1].feed(self.model)
            return len(Reading(self.reading.item).scores(lambda: output, 1)) == 1
        return False

    def _try_channels_last(self) -> None:
        """It is faster, but a model that calls `view` on a feature map cannot take it."""
        if self.example.values.ndim != 4 or not any(isinstance(m, nn.Conv2d) for m in self.model.modules()):
            return
        self.channels_last = True
        with suppress(WrongInput), blaming_input(self.example):
            candidate = clone(self.model, share_weights=True).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            if predicts_alike(self.logits(self.example, candidate), self.example_logits):
                self.model = candidate
                return
        self.channels_last = False

    def _laid_out(self, x: Batch) -> Batch:
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return x.holding(x.values.contiguous(memory_format=layout))


def _is_recurrent(module: nn.Module) -> bool:
    return isinstance(module, nn.RNNBase) or getattr(module, "original_name", None) in ("RNN", "LSTM", "GRU")


def _batch_size(model: nn.Module, example: Batch, largest_result: int) -> int:
    """A batch's largest activation should fit the cache, unless reading the weights anew for each batch costs more."""
    device = example.values.device.type
    if example.is_tokens:
        return SEQUENCES_IN_A_BATCH[device]
    room = max(NUMBERS_IN_A_BATCH[device], sum(weight.numel() for weight in model.parameters()) // 2)
    each = max(largest_result, example.values.numel()) // len(example)
    return max(4, min(1024, room // each))


def check_finite(weights: dict[str, Any]) -> None:
    """Refuse weights that hold NaN or infinity."""
    for name, value in weights.items():
        # Attention masks hold −∞ by design.
        if isinstance(value, Tensor) and value.is_floating_point() and not value.is_meta and value.numel():
            extremes = torch.stack(value.aminmax())
            if extremes.isnan().any() or ("mask" not in name and extremes.isinf().any()):
                raise InputError(f"layer {name!r} holds NaN or infinity: training diverged. Use an earlier checkpoint.")
