"""What every kind of input can do, so that no other code needs to ask which kind it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from vprobe.errors import InputError, listed
from vprobe.inputs.batch import Batch
from vprobe.inputs.keys import Keys, hashes_of
from vprobe.inputs.preprocess import Preprocess
from vprobe.notes import Note
from vprobe.runtime.randomness import generator_for, seeded

USUAL_TOKENS = 16
CELLS_IN_A_LINE = 12
# Wider or larger arrays are not taken column by column.
MOST_NAMED_COLUMNS, MOST_NAMED_CELLS = 1024, 2**27
CPU = torch.device("cpu")
# A user's generator of stand-ins, from inputs and their labels to new inputs.
OwnGenerator = Callable[[Any, Tensor], Any]
# The categories that each of a model's encoders knows of a column, with that column's name if it has one.
Categories = list[tuple[str | None, set[Any]]]
# The numbers that a model or a scaler gives for some inputs. They show whether a change to those matters to it.
Results = Callable[[Any], Tensor]
# It makes the stand-ins at some positions on a device, as compact numbers. A height and a width may be given.
MakeImages = Callable[[Tensor, torch.device, tuple[int, int] | None], Batch]


class Tidying(IntEnum):
    """What is done to a table's text before a model gets it. Each step includes the one before."""

    NONE = 0
    NUMBERS = 1  # Numbers that pandas left as text, such as "1,200", are parsed.
    WORDS = 2  # Words lose the spaces around them.


class NotNumbers(InputError):
    """A table holds words, dates, IDs or empty cells, where a network needs numbers."""


@dataclass(frozen=True)
class Preparation:
    """How one model takes its inputs. Each kind of input uses the steps that concern it.

    Attributes:
        preprocess: The size and the normalization of raw images.
        tokenize: Turns columns of sentences into tokens.
        arrange: Keeps those of several tensors that a network takes, and pads them as it does.
        scale: Scales or encodes rows of features.
        columns: The columns of a table that the model takes.
        tidying: What is done to a table's text.
        takes_empty_cells: Says whether a network gives finite logits for rows that hold NaN.
        has_codes: Whether an array's whole numbers are codes, as for a network, and not amounts.
    """

    preprocess: Preprocess = field(default_factory=Preprocess)
    tokenize: Callable[[list[list[str]]], "Tensors"] | None = None
    arrange: Callable[[Any], Any] | None = None
    scale: Callable[["Inputs"], "Tensors"] | None = None
    columns: tuple[str, ...] = ()
    tidying: Tidying = Tidying.WORDS
    takes_empty_cells: Callable[[Tensor], bool] | None = None
    has_codes: bool = True

    def applied_to(self, inputs: "Inputs") -> "Tensors":
        """The tensors that a network reads. The inputs stay as they are."""
        inputs = inputs.with_columns(self.columns)
        return inputs.tensors(self) if self.scale is None else self.scale(inputs)

    def cells_of(self, inputs: "Inputs") -> "Inputs":
        """The inputs that an estimator or a function reads: images resized, or its own columns tidied or scaled."""
        inputs = inputs.with_columns(self.columns).preprocessed(self.preprocess)
        return inputs.tidied(self.tidying) if self.scale is None else self.scale(inputs)


@dataclass(frozen=True, eq=False)
class Inputs(ABC):
    """Stored inputs of one kind. A part of them shares the store, and lists its own rows in `chosen`.

    `table` is the `Frame` that they were read from, if they were. Its other columns may name groups.
    """

    chosen: Tensor | None = field(default=None, kw_only=True, repr=False)
    table: Any = field(default=None, kw_only=True, repr=False)

    @property
    @abstractmethod
    def stored_count(self) -> int:
        """The number of inputs in the store."""

    @property
    @abstractmethod
    def form(self) -> str:
        """What a message calls such inputs. Only inputs of one form can stand in for each other."""

    @abstractmethod
    def hashed(self) -> bytes:
        """A hash of the inputs. Zoos store it, so it must not change between releases."""

    @abstractmethod
    def plain(self) -> Any:
        """The inputs in the type that the user holds them in, such as a DataFrame or a list of sentences."""

    @abstractmethod
    def tensors(self, preparation: Preparation) -> "Tensors":
        """The inputs as a network with this preparation reads them."""

    @abstractmethod
    def coding(self, preparation: Preparation) -> "Coding":
        """The way from such inputs to the numbers that stand-ins are blended from, and back."""

    @abstractmethod
    def line(self, position: int) -> str:
        """One input as a line of text, or the name of its file."""

    @cached_property
    def rows(self) -> Tensor:
        """The row of each input in the store."""
        return torch.arange(self.stored_count) if self.chosen is None else self.chosen

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Tensor) -> Self:
        """The inputs at these positions."""
        return replace(self, chosen=self.rows[positions])

    def sample(self, count: int, *purpose: object) -> Self:
        """At most `count` inputs in a random order that depends on `purpose` alone."""
        return self.take(torch.randperm(len(self), generator=generator_for(*purpose))[:count])

    @cached_property
    def fingerprint(self) -> bytes:
        """The result of `hashed`, which is computed once."""
        with seeded("fingerprint"):
            return self.hashed()

    @cached_property
    def keys(self) -> Keys:
        """A hash of each input's own content."""
        return Keys.of(self.hashed_columns(), len(self))

    def keys_for(self, preparation: Preparation) -> Keys:
        """The `keys`, in which the padding of tokens has no part if a model with this preparation ignores it."""
        return self.keys

    def hashed_columns(self) -> Iterable[np.ndarray]:
        """The columns of float64 that `keys` are made from. An input that has no columns gives one hash."""
        return (values for _, values in self.named_columns())

    def named_columns(self) -> Iterator[tuple[str, np.ndarray]]:
        """For rows of features, each column's name and its values as float64. A word becomes a hash of it."""
        return iter(())

    def first_cells(self, position: int) -> list[tuple[str, str]]:
        """For rows of features, the names and the texts of one row's first few `named_columns`."""
        return []

    def file_names(self) -> list[str]:
        """The file of each input, where each has its own."""
        return []

    @property
    def exact_hash(self) -> str:
        """A hash of whatever an estimator can see of the inputs and the fingerprint rounds away."""
        return ""

    @property
    def plan_facts(self) -> tuple[str, ...]:
        """The facts of a plan that say how a network takes such inputs."""
        return ()

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the features, where they have names."""
        return ()

    def with_columns(self, names: Sequence[str]) -> Self:
        """The same rows with these columns of the table. Inputs without columns stay as they are."""
        return self

    def in_order(self, names: Sequence[str]) -> Self:
        """A table with its columns in the order of a model's names for them, if there are any."""
        return self

    def matrix(self) -> np.ndarray:
        """Rows of features as float64."""
        raise InputError(f"{self.form} cannot be used as a table of features.")

    def channels(self) -> int | None:
        """The number of colour channels, for inputs whose channels a network chooses."""
        return None

    def picture(self, position: int) -> Tensor | None:
        """One input as (channels, height, width) from 0 to 1, or None if it cannot be drawn."""
        return None

    def conformed(self, other: "Inputs", name: str) -> "Inputs":
        """New inputs with the columns, types or size of these. Those of another form are refused."""
        if other.form != self.form:
            raise InputError(
                f"{name} holds {other.form}, and the training data {self.form}. Give inputs in the form of the "
                "training data."
            )
        return other

    def passed_to(self, function: Callable[..., Any], size: int) -> Iterator[tuple[Tensor, Any]]:
        """Call a function on blocks of the plain inputs. It yields each block's positions and result."""
        for positions in torch.arange(len(self)).split(size):
            yield positions, function(self.take(positions).plain())

    def indexed_like(self, sources: Self) -> Self:
        """Stand-ins with the index of the rows that they were made from. Only a table has one."""
        return self

    def scrambled(self) -> "Inputs":
        """Inputs that no model has seen, on which two models that both memorize these differ. Only rows have any."""
        return self

    def in_passing(self) -> Self:
        """The same inputs, for work that reads them just once. Image files are then not kept decoded."""
        return self

    def preprocessed(self, preprocess: Preprocess) -> Self:
        """Raw images that `plain` gives at this size and in this decoding."""
        return self

    def tidied(self, tidying: Tidying) -> Self:
        """A table with its text tidied. It is the very same object if that changes nothing."""
        return self

    def typed_for(self, results: Results) -> Self:
        """A table whose whole numbers stay whole beside empty cells, if floats would give other results."""
        return self

    def check_words(self, categories: Categories, results: Results) -> None:  # noqa: B027
        """Refuse cells that are written as an encoder's categories and read otherwise, if that changes the results."""

    def bad_cell(self, is_taken: Callable[[Any], bool]) -> str | None:
        """Where the first cell is that a model fails on, if one is to blame."""
        return None


@dataclass(frozen=True, eq=False)
class Tensors(Inputs):
    """Inputs that a network reads in batches. Unless sequences `may_pad`, a batch holds those of one length."""

    may_pad: bool = field(default=True, kw_only=True)
    notes: tuple[Note, ...] = field(default=(), kw_only=True)

    @abstractmethod
    def stored(self, parts: Sequence[Tensor], device: torch.device = CPU) -> Iterator[Batch]:
        """A batch for each set of positions, in its stored type. It is on the device only if all of the store is."""

    @property
    def lengths(self) -> Tensor | None:
        """The length of each input, for sequences that are stored without padding."""
        return None

    def finished(self, batch: Batch) -> Batch:
        """A stored batch as a network takes it, with real numbers in float32."""
        return batch.mapped(lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)

    def stream(self, parts: Sequence[Tensor], device: torch.device = CPU) -> Iterator[Batch]:
        """A finished batch on the device for each set of positions."""
        for batch in self.stored(parts, device):
            yield self.finished(batch.mapped(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda")))

    def read(self, positions: Tensor, device: torch.device = CPU) -> Batch:
        """The inputs at these positions as one batch."""
        return next(self.stream([positions], device))

    def batches(self, size: int, device: torch.device = CPU) -> Iterator[Batch]:
        """All of the inputs, in order."""
        return self.stream(self.parts(torch.arange(len(self)), size), device)

    def parts(self, positions: Tensor, size: int) -> list[Tensor]:
        """These positions in order, cut into batches of at most `size`. Long sequences make smaller ones."""
        if self.lengths is None:
            return list(positions.split(size))
        sizes = [0]
        longest = 0
        for length in self.lengths[positions].tolist():
            is_full = sizes[-1] == size or (sizes[-1] + 1) * max(longest, length) > size * USUAL_TOKENS
            if sizes[-1] and (is_full or (length != longest and not self.may_pad)):
                sizes.append(0)
                longest = 0
            sizes[-1] += 1
            longest = max(longest, length)
        return list(positions.split(sizes))

    def length_order(self, positions: Tensor) -> Tensor:
        """The permutation of these positions that puts the longest sequences first."""
        if self.lengths is None:
            return torch.arange(len(positions))
        return self.lengths[positions].argsort(descending=True, stable=True)

    def by_length(self, positions: Tensor | None = None) -> Tensor:
        """These positions, or all, in the order in which batches need least padding."""
        positions = torch.arange(len(self)) if positions is None else positions
        return positions[self.length_order(positions)]

    def hashed_columns(self) -> Iterable[np.ndarray]:
        if self._has_columns():
            return super().hashed_columns()
        return [hashes_of(bytes_of(row) for batch in self.batches(256) for row in batch.unpadded())]

    def named_columns(self) -> Iterator[tuple[str, np.ndarray]]:
        fields = next(self.stored([torch.arange(len(self))])).fields if self._has_columns() else {}
        columns = (column for part in fields.values() for column in part.reshape(len(self), -1).T.contiguous())
        return ((str(place), column.double().numpy()) for place, column in enumerate(columns))

    def _has_columns(self) -> bool:
        first = self.read(torch.arange(1))
        width = sum(part.numel() for part in first.fields.values())
        is_flat = first.present is None and all(part.ndim <= 2 for part in first.fields.values())
        return is_flat and width <= min(MOST_NAMED_COLUMNS, MOST_NAMED_CELLS / len(self))

    def first_cells(self, position: int) -> list[tuple[str, str]]:
        columns = islice(self.take(torch.tensor([position])).named_columns(), CELLS_IN_A_LINE)
        return [(name, f"{values[0]:.6g}") for name, values in columns]

    def line(self, position: int) -> str:
        numbers = self.read(torch.tensor([position])).values.flatten().tolist()
        is_drawn = self.picture(position) is not None
        return "" if is_drawn else listed((f"{number:.6g}" for number in numbers), CELLS_IN_A_LINE)

    def picture(self, position: int) -> Tensor | None:
        """An image that is normalized already, with each channel stretched to its range."""
        image = self.read(torch.tensor([position])).values[0].float()
        if image.ndim != 3 or len(image) not in (1, 3):
            return None
        low, high = image.amin((1, 2), keepdim=True), image.amax((1, 2), keepdim=True)
        return (image - low) / (high - low).clamp_min(1e-9)

    def least_padded(self, agree: Callable[["Tensors", "Tensors"], bool], may_keep_width: bool) -> "Tensors":
        """The same inputs with as little padding as leaves a network's logits unchanged."""
        return self


class Coding(ABC):
    """Turns inputs of one form into the numbers that stand-ins are blended from, and such numbers into inputs.

    Attributes:
        key: All that the numbers depend on, beside the inputs.
        categories: For a table, whether each column's numbers are codes.
        may_be_rows: Whether numbers of one width may be taken for rows of a table.
        caveat: Why blends of such inputs may be unfit as stand-ins.
        obstacle: Why they are certainly unfit.
    """

    key: object = None
    categories: Tensor | None = None
    may_be_rows = True
    caveat: str | None = None
    obstacle: str | None = None

    @abstractmethod
    def encode(self, inputs: Any) -> Tensors:
        """The numbers of any inputs of this form."""

    @abstractmethod
    def decode(self, batches: list[Batch]) -> Inputs:
        """The inputs that compact batches of numbers stand for."""

    def compact(self, batch: Batch) -> Batch:
        """Blended numbers in the type that such inputs are stored in."""
        return batch

    def on_demand(self, make: MakeImages, count: int) -> Inputs:
        """So many stand-ins for images. Where the kind of input allows it, each is made only when it is read."""
        return self.decode([make(part, CPU, None) for part in torch.arange(count).split(64)])

    def generated_by(self, function: OwnGenerator, sources: Any, labels: Tensor) -> Inputs:
        """What a user's generator makes of these inputs. By default it gets their numbers, a batch at a time."""
        numbers = self.encode(sources)
        batches = []
        for part in torch.arange(len(numbers)).split(64):
            batch = numbers.read(part)
            made = self.checked(function(batch.values.clone(), labels[part]), batch.values)
            exact = next(numbers.stored([part])).values
            if exact.dtype == torch.float64:
                # The generator gets float32. What it leaves alone keeps all of its digits.
                made = exact.where(made == batch.values, made)
            batches.append(self.compact(batch.with_values(made)))
        return self.decode(batches)

    def checked(self, made: Any, given: Tensor) -> Tensor:
        """A user's generator's result as a tensor like the one that it was given."""
        if getattr(made, "shape", None) != given.shape:
            got = getattr(made, "shape", f"a {type(made).__name__}")
            raise InputError(f"your generator of stand-ins gave {got} for {given.shape}. Return inputs of that shape.")
        made = torch.as_tensor(made).detach().to(given)
        if not made.isfinite().all():
            raise InputError("your generator of stand-ins gave NaN or infinity. Return finite numbers.")
        return made


def loose_name(name: object) -> str:
    """A column's name in lower case, with underscores for spaces, as LightGBM writes them."""
    return str(name).strip().lower().replace(" ", "_")


def bytes_of(values: Tensor) -> memoryview:
    """A tensor's content, for hashing."""
    return values.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data


def rounded_like(batch: Batch, dtype: torch.dtype) -> Batch:
    """A batch whose values are whole numbers again, if those of this type are."""
    if batch.values.is_floating_point() and not dtype.is_floating_point:
        return batch.with_values(batch.values.round().to(dtype))
    return batch
