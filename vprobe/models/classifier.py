"""Any classifier as an encoder and a head."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from vprobe.errors import InputError, NotApplicable, unknown
from vprobe.inputs.batch import Batch
from vprobe.models.batching import BatchSize
from vprobe.models.effective import is_linear, with_gradients
from vprobe.models.folding import folded
from vprobe.models.networks import Network
from vprobe.models.outputs import Operations, find_head, predicts_alike
from vprobe.models.runner import Runner, WrongInput, blaming_input
from vprobe.models.small_maps import with_small_maps_as_matrices
from vprobe.runtime.randomness import seeded

LAST_PRODUCT = "(the last matrix product)"
NO_HEAD = "no module of the model turns a representation into the logits: name one with --head"


class _NormalDraws(TorchFunctionMode):
    were_made = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.were_made |= func in (torch.randn, torch.randn_like, torch.normal, Tensor.normal_)
        return func(*args, **(kwargs or {}))


class Classifier(Runner):
    """A runner that also finds the head, folds BatchNorm and chooses a batch size."""

    def __init__(
        self,
        model: nn.Module,
        example: Batch | Tensor,
        head: str | None = None,
        classes: int | None = None,
        fixed_weights: bool = False,
    ) -> None:
        super().__init__(model, example, classes, fixed_weights)
        self._has_fixed_weights = fixed_weights
        with torch.no_grad(), seeded("splitting"):
            self.head_name = None if self.is_sealed else self._find_head(head, self._first_call)
            self.try_channels_last()
            self.batch = BatchSize.suiting(self.model, self.example, self._first_call.most_numbers)

    @property
    def head(self) -> nn.Module | None:
        """The module whose input is the representation, if a module it is."""
        return None if self.head_name in (None, LAST_PRODUCT) else self.model.get_submodule(str(self.head_name))

    @cached_property
    def example_features(self) -> Tensor | None:
        """The example's representation, or None where no head was found."""
        with torch.no_grad(), seeded("splitting"):
            return self.encode(self.example, self.model)[0]

    @cached_property
    def folded(self) -> nn.Module:
        """A copy of the model with BatchNorms folded, or `model` itself where that cannot be done."""
        return self._if_alike(self.model, lambda model: folded(model, self.example))

    @cached_property
    def fastest(self) -> nn.Module:
        """The fastest copy of the model that gives the same logits."""
        if self._has_fixed_weights and self.channels_last:
            return self._if_alike(self.folded, with_small_maps_as_matrices)
        return self.folded

    def _if_alike(self, model: nn.Module, rewritten: Callable[[nn.Module], nn.Module]) -> nn.Module:
        """The rewritten model if it gives the example's features and logits, and else `model`."""
        if isinstance(model, torch.jit.ScriptModule) or self.is_sealed:
            return model
        with suppress(WrongInput), blaming_input(self.example), torch.no_grad(), seeded("splitting"):
            candidate = with_gradients(rewritten(model), False)
            features, logits = self.encode(self.example, candidate)
            expected = self.example_features
            same = features is None or expected is None or (features - expected).norm() <= 2e-3 * expected.norm()
            if same and predicts_alike(logits, self.example_logits):
                return candidate
        return model

    def logits(self, x: Batch | Tensor, model: nn.Module | None = None) -> Tensor:
        """(examples, classes), from the folded model or from `model`, a copy of either."""
        return super().logits(self._as_batch(x), self.folded if model is None else model)

    def encode(self, x: Batch | Tensor, model: nn.Module | None = None) -> tuple[Tensor | None, Tensor]:
        """The representation, flattened, or None where no head was found; and the logits."""
        x = self._as_batch(x)
        model = self.folded if model is None else model
        if self.head_name is None:
            return None, self.logits(x, model)
        if isinstance(model, Network) and self.head_name == "head":
            return self._laid_out(x).feed(model.features_and_logits)
        if self.head_name != LAST_PRODUCT:
            features, logits = self._split_at(self.head_name, x, model)
            return features.flatten(1).float(), logits
        with Operations() as watched:
            logits = self.logits(x, model)
        assert watched.operand is not None
        return watched.operand[: len(x)].flatten(1).float(), logits

    def features(self, x: Batch | Tensor, model: nn.Module | None = None) -> Tensor:
        """The representation alone."""
        features, _ = self.encode(x, model)
        if features is None:
            raise NotApplicable(NO_HEAD)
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

    @cached_property
    def is_gaussian(self) -> bool:
        """Whether the encoder's noise includes draws from a normal distribution."""
        with torch.no_grad(), seeded("noise check"), self.noise_on(), _NormalDraws() as watched:
            self.features(self.example)
        return watched.were_made and self.has_noise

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
        with suppress(WrongInput), blaming_input(self.example):
            features, logits = self._split_at(name, self.example, self.model)
            return predicts_alike(self.model.get_submodule(name)(features.float()), logits)
        return False

    def _split_at(self, name: str, x: Batch, model: nn.Module) -> tuple[Tensor, Tensor]:
        """The input of the module with this name, and the logits."""
        head = model.get_submodule(name)
        seen: list[Tensor] = []
        with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone())):
            logits = self.logits(x, model)
        features = seen[-1][: len(x)]
        # A language model runs its linear head on every token, and keeps the last.
        return x.at_last_token(features) if is_linear(head) else features, logits

    def _as_batch(self, x: Any) -> Batch:
        """A tensor or a dict, as a plugin hands it back, as a `Batch`."""
        return x if isinstance(x, Batch) else replace(Batch.of(x), positional=self.example.positional)
