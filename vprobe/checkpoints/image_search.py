"""Search for the preprocessing that a model of images was trained with."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from vprobe.checkpoints.batch_norm import agreeing, is_confirmed, prefers
from vprobe.checkpoints.image_options import ImageOptions, normalized
from vprobe.checkpoints.plausibility import FITS, doubt_about, is_near_chance
from vprobe.checkpoints.race import ROUNDS, Option, Race
from vprobe.checkpoints.stated import Given, Stated
from vprobe.data.images import MixedSizes
from vprobe.data.preprocess import Statistics
from vprobe.errors import InputError
from vprobe.models.runner import WrongInput

# Close normalizations differ on a few examples only, so a tie between them earns more images, if those are small.
TIE_ROUNDS, TIE_PIXELS = (1024, 2048), 64 * 64
# An earlier checkpoint's choice is checked on this share of the training set, and on no fewer images than this.
CHECKED_SHARE, FEWEST_CHECKED = 0.05, 16


@dataclass(frozen=True)
class Precedent:
    """What a search chose, whether BatchNorm bore that out, and what it left in doubt.

    `rivals` differ from the choice in the network, the size or the decoding.
    """

    choice: Option
    is_confirmed: bool
    rivals: list[Option]
    doubts: list[str]
    doubts_on_normalization: list[str]


class ImageSearch:
    """After `run`, `remarks` has a line on each choice, and `doubts` one on each that the data left open."""

    def __init__(self, race: Race, stated: Stated, given: Given) -> None:
        self.race, self.stated, self.given, self.data = race, stated, given, race.data
        self.options = ImageOptions(race, stated, given)
        self.remarks: list[str] = []
        self.doubts: list[str] = []

    def follows(self, precedent: Precedent) -> bool:
        """Whether an earlier checkpoint's choice holds for this one too. If so, there is no need to `run`."""
        race, choice = self.race, precedent.choice
        if precedent.is_confirmed and not is_confirmed(race, choice):
            return False
        same_shape = normalized([choice], self.options.normalizations(grey=choice.preprocess.channels == 1))
        likely = agreeing(race, [choice, *same_shape, *self.options.framings(choice)])
        count = min(max(FEWEST_CHECKED, int(CHECKED_SHARE * len(race.order))), ROUNDS[-1])
        if is_near_chance(race.accuracy(choice, max(count, ROUNDS[0])), len(self.data.class_names)):
            return False
        if choice not in likely or race.defended([*likely, *precedent.rivals], count) != choice:
            return False
        try:
            wiring = doubt_about(race, choice, same_shape)
        except InputError:
            return False  # Only a whole search may refuse a model.
        self.remarks.append(f"{choice.preprocess}: as for an earlier checkpoint, and no other seems to fit better")
        if race.close:
            self.doubts += precedent.doubts + (precedent.doubts_on_normalization if len(likely) > 1 else [])
        self.doubts += filter(None, [wiring])
        return True

    def run(self) -> tuple[Option, Precedent | None]:
        """The best option, and a precedent if there was anything to choose."""
        race, shapes = self.race, self._shapes()
        normalizations = self.options.normalizations(grey=shapes[0].preprocess.channels == 1)
        every_shape = shapes = self._with_likely_decoding(shapes, normalizations)
        if self._own_size_suffices(normalized(shapes[:1], normalizations)):
            shapes = [option for option in shapes if option.preprocess == shapes[0].preprocess]
        framed = self._framed(self._sized(shapes, normalizations))
        wiring = doubt_about(race, framed, normalized([framed], normalizations))
        earlier_doubts = list(self.doubts)
        best, doubts_on_normalization = self._normalized(framed, normalizations)
        self.doubts += [*filter(None, [wiring]), *doubts_on_normalization]
        if len(normalizations) == len({option.preprocess for option in shapes}) == 1:
            self.remarks.append(f"{best.preprocess}: as given")
            return best, None
        confirmed, fit = is_confirmed(race, best), f"the best fit on {race.examples_seen(best)} training images"
        self.remarks.append(f"{best.preprocess}: {fit}" + ", and BatchNorm confirms the normalization" * confirmed)
        return best, Precedent(
            best, confirmed, self._rivals(best, every_shape), earlier_doubts, doubts_on_normalization
        )

    def _sized(self, shapes: list[Option], normalizations: list[Statistics]) -> Option:
        """Shapes and normalizations take turns, since the best of each depends on the other."""
        is_size_open = len(set(map(self._side, shapes))) > 1
        shapes = self._smallest_first(normalized(shapes, [self._first_normalization(shapes, normalizations)]))
        first_guess = self.race.best(shapes, ROUNDS[:2])
        second_guess = self._best(agreeing(self.race, normalized([first_guess], normalizations)))
        statistics = second_guess.preprocess.mean, second_guess.preprocess.std
        best = self._best(normalized(shapes, [statistics]), favourite=second_guess)
        doubts = self._undecided(best, "--input-size, or --model")
        if is_size_open:
            near = self.race.defended([best, *self.options.sizes_near(best, self._side(best))], ROUNDS[0])
            if near != best:
                best, doubts = replace(near, unusual=False), self._undecided(near, "--input-size")
        self.doubts += doubts
        return best

    def _framed(self, option: Option) -> Option:
        """With its best crop, interpolation and decoding."""
        cropped = self._best(agreeing(self.race, list(self.options.framings(option))))
        return self._decoded(cropped, self._steps_for(cropped))

    def _normalized(self, option: Option, normalizations: list[Statistics]) -> tuple[Option, list[str]]:
        """With its best normalization, and any doubt about that."""
        options = [*normalized([option], normalizations), *self.options.own_statistics(option, len(normalizations) > 1)]
        rounds = ROUNDS + TIE_ROUNDS if self._side(option) ** 2 <= TIE_PIXELS else ROUNDS
        best = self._best(agreeing(self.race, [*options, option]), rounds)
        return best, self._undecided(best, "--normalize")

    def _best(self, options: list[Option], rounds: tuple[int, ...] = ROUNDS, favourite: Option | None = None) -> Option:
        """A library's model has a likeliest option. On few images, a close rival's lead is mostly chance."""
        if self.race.candidates[0].is_from_library and len(self.data.train) < TIE_ROUNDS[0]:
            return self.race.defended([favourite or options[0], *options])
        return self.race.best(options, rounds)

    def _first_normalization(self, shapes: list[Option], normalizations: list[Statistics]) -> Statistics:
        """The one to try sizes with: the likeliest that BatchNorm allows at the smallest size."""
        options = normalized([min(shapes, key=self._side)], normalizations)
        with suppress(WrongInput, MixedSizes):
            self.race.best(options[:1])
            allowed = agreeing(self.race, options)[0].preprocess
            return allowed.mean, allowed.std
        return normalizations[0]

    def _smallest_first(self, shapes: list[Option]) -> list[Option]:
        """Those that are worth a try. Large images cost most, so the sizes end once the fit has passed its peak."""
        race, tried = self.race, []
        for side in sorted(set(map(self._side, shapes))):
            tried += [option for option in race.without_twins(shapes) if self._side(option) == side]
            with suppress(WrongInput, MixedSizes):
                if beaten := self._past_the_peak(tried):
                    tried = [option for option in tried if option not in beaten]
                    break
        return [option for option in race.without_twins(shapes) if option in tried]

    def _past_the_peak(self, tried: list[Option]) -> list[Option]:
        """The largest sizes, if they show that still larger ones are not worth a try.

        One size that falls behind is enough if the leader fits well, or BatchNorm prefers it too. Else it takes two.
        """
        race = self.race
        leader = race.best(tried, ROUNDS[:1])
        tried, accuracy = list(filter(race.has_run, tried)), race.accuracy(leader, ROUNDS[0])
        # On an easy task every size fits, and then the loss says little.
        for peak in (option for option in tried if race.accuracy(option, ROUNDS[0]) >= accuracy):
            larger = [option for option in tried if self._side(option) > self._side(peak)]
            is_preferred = larger and all(prefers(race, peak, option) for option in larger)
            if is_preferred and (peak == leader or is_confirmed(race, peak)):
                return larger
        in_the_running = max(map(self._side, [leader, *race.close]))
        behind = [option for option in tried if self._side(option) > in_the_running]
        has_learned = not is_near_chance(accuracy - 0.2, len(self.data.class_names))
        return behind if has_learned and len(set(map(self._side, behind))) >= (1 if accuracy >= FITS else 2) else []

    def _side(self, option: Option) -> int:
        return option.preprocess.size or self._stored_side

    @cached_property
    def _stored_side(self) -> int:
        return self.data.train.read(self.race.order[:1]).values.shape[-1]

    def _rivals(self, best: Option, shapes: list[Option]) -> list[Option]:
        """The other networks and decodings, and the next sizes on either side."""
        own = best.preprocess
        side, sides = self._side(best), sorted(set(map(self._side, shapes)))
        neighbours = [size for size in sides if size < side][-1:] + [size for size in sides if size > side][:1]
        changed = [replace(own, size=size) for size in neighbours]
        if self._may_search_decoding:
            steps = {*own.decoding, *self._steps_for(best)}
            changed += [replace(own, decoding=tuple(sorted(set(own.decoding) ^ {step}))) for step in sorted(steps)]
        rivals = [replace(best, preprocess=other) for other in changed]
        further = self.options.sizes_near(best, side) if neighbours else []
        rivals += [option for option in further if self._side(option) % 16 == 0]
        rivals += [replace(best, candidate=option.candidate) for option in self.race.without_twins(shapes)]
        return [rival for rival in dict.fromkeys(rivals) if rival != best]

    @property
    def _may_search_decoding(self) -> bool:
        return self.given.decoding is None and not self.stated.preprocess

    def _with_likely_decoding(self, shapes: list[Option], normalizations: list[Statistics]) -> list[Option]:
        """A model that is shown its images wrongly fits no size, so decoding is first tried at the likeliest one."""
        steps = self.options.open_steps if self.race.candidates[0].is_from_library else self._steps_for(shapes[0])
        with suppress(WrongInput, MixedSizes):
            if steps and len(shapes) > 1:
                best = self._decoded(self.race.best(normalized(shapes[:1], normalizations), ROUNDS[:1]), steps)
                self.doubts.clear()
                decoding = best.preprocess.decoding
                return [replace(o, preprocess=replace(o.preprocess, decoding=decoding)) for o in shapes]
        return shapes

    def _steps_for(self, option: Option) -> list[str]:
        may_be_bgr = option.preprocess.channels == 3 and self.stated.decoding is None
        steps = [*self.options.open_steps, "bgr"] if may_be_bgr else self.options.open_steps
        return [step for step in steps if step not in option.preprocess.decoding]

    def _undecided(self, best: Option, flags: str) -> list[str]:
        """A doubt, if the last contest was close."""
        if not self.race.close:
            return []
        rival = self.race.close[0]
        same_model = rival.candidate == best.candidate
        chosen, other = (o.preprocess if same_model else self.race.candidates[o.candidate] for o in (best, rival))
        return [f"the data cannot tell {chosen}, which is used, from {other}. Give {flags} if you know it"]

    def _own_size_suffices(self, options: list[Option]) -> bool:
        """A network for small images is not tried on enlarged ones if it fits them, or was only matched by shapes."""
        candidate = self.race.candidates[0]
        if candidate.is_from_library:
            return False
        try:
            best = self.race.best(options, ROUNDS[:1])
        except (WrongInput, MixedSizes):
            return False
        return self.race.accuracy(best, ROUNDS[0]) > 0.7 or (candidate.renamed and self._side(best) == 32)

    def _shapes(self) -> list[Option]:
        """Sizes and channels to try, the likeliest first. A stated size is the only one, if the model takes it."""
        options = [
            Option(index, shape)
            for index, model in enumerate(self.race.candidates)
            for shape in self.options.shapes_for(model)
        ]
        if (
            self.stated.size
            and not self.given.size
            and (obeying := [o for o in options if o.preprocess.size == self.stated.size])
        ):
            try:
                self.race.best(
                    normalized(obeying, self.options.normalizations(obeying[0].preprocess.channels == 1)[:1]), (2,)
                )
                return obeying
            except WrongInput:
                self.remarks.append(f"the model does not take the stated size, {self.stated.size}")
        return options

    def _decoded(self, best: Option, steps: list[str]) -> Option:
        """Try each of these other ways to read the files. Only a clear win changes the usual one."""
        for step in steps if self._may_search_decoding else ():
            other = replace(best.preprocess, decoding=tuple(sorted({*best.preprocess.decoding, step})))
            forms = (
                [other, other.normalized((other.mean[::-1], other.std[::-1]))]
                if step == "bgr" and not self.options.fixed_statistics
                else [other]
            )
            rivals = [Option(best.candidate, form, unusual=True) for form in forms]
            # Only some of the images may have an EXIF tag, so a small sample could miss them all.
            winner = self._best([best, *rivals]) if step == "bgr" else self.race.best([best, *rivals], ROUNDS[-1:])
            if winner.unusual:
                self.remarks.append(f"{_DECODINGS[step]}: that fits clearly better")
                best = replace(winner, unusual=False)
            elif step != "bgr" and self.race.close:
                self.doubts.append(f"the data cannot tell whether {_DECODINGS[step]}. If so, give --decode {step}")
        return best


_DECODINGS = {
    "bgr": "the channels are in BGR order, as OpenCV reads them",
    "exif": "images are turned as their EXIF tags say",
    "clip": "16-bit pixels are cut off at 255, as torchvision's loader does",
}
