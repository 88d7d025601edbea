"""From paths to plans. The checkpoints of one run are decided together, whatever their order."""

import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from vprobe.checkpoints.contents import CARD_SUFFIX, Checkpoint, checkpoints_in
from vprobe.checkpoints.loaders import OF_A_FOLDER, Loader
from vprobe.checkpoints.pretrained import tokenizer_source
from vprobe.checkpoints.stated import stated_classes
from vprobe.data.numbering import natural_order
from vprobe.data.reader import DataReader
from vprobe.errors import InputError, NoData, UsageError, blaming
from vprobe.files import digest
from vprobe.inputs.preprocess import Preprocess
from vprobe.models.sealed import Sealed
from vprobe.models.tokenizing import trained_length
from vprobe.plans.card import card_beside
from vprobe.plans.deciding import contradicts, decide, refuse_missing_scaler
from vprobe.plans.loading import PlanFiles
from vprobe.plans.plan import Plan
from vprobe.plans.scaling import SCALER_FILE, refuse_saved_scaler
from vprobe.plans.stating import Flags, PathLike, plan_of_flags, stated_plan, with_library_steps
from vprobe.runtime.devices import choose_device
from vprobe.runtime.progress import track
from vprobe.tables.runs import PROGRESS, Run, run_of

CHANGED_DATA = "{} has changed since the model was trained on it. Restore it"
MOST_MEMBERS_TRIED = 3
# The checkpoints of a run agree in all facts but these.
OWN_FACTS = ("checkpoint", "sha256", "hparams", "tokenizer")
OF_TEXT = ("tokenizer", "max_tokens")
OF_NETWORKS = (*OF_TEXT, "weights", "init")
OnError = Callable[[InputError], None]


class Group(NamedTuple):
    """A run, or the file of a checkpoint that shows none; and a hash of the network and all that is stated."""

    run: Run | str
    network: str


def resolve(
    paths: PathLike | Iterable[PathLike],
    data: PathLike | None = None,
    flags: Flags | None = None,
    *,
    device: str | torch.device | None = None,
    on_error: OnError | None = None,
) -> list[Plan]:
    """Work out each checkpoint's network, preprocessing and data, as `vprobe plan` does. Nothing is measured.

    Args:
        paths: Checkpoints, folders of them, cards, or names on the Hugging Face Hub.
        data: The training data, as `--data` takes it. A card or a zoo's checkpoint may say it instead.
        flags: The command line's flags that describe the model and its data, as a dict with underscores in its keys:
            `{"normalize": "imagenet", "input_size": 224}`.
        device: Where to run the model to detect its preprocessing. By default a GPU, if there is one.
        on_error: A function that is called with the error of each checkpoint that fails, while the others go on.
            Without it, the first such error is raised.

    Returns:
        A plan for each checkpoint.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    resolver = Resolver(plan_of_flags(data, flags), DataReader(), choose_device(device), on_error)
    return resolver.plans(os.fspath(path) for path in given)


class Resolver:
    """Makes the plans of one call. `flagged` is the plan of the flags alone."""

    def __init__(
        self, flagged: Plan, reader: DataReader, device: torch.device, on_error: OnError | None = None
    ) -> None:
        self.flagged = flagged
        self.reader = reader
        self.device = device
        self.on_error = on_error

    def plans(self, paths: Iterable[str]) -> list[Plan]:
        """A plan for each checkpoint, in the order of the paths. Only one checkpoint is in memory at a time."""
        files = self._files(paths)
        if files and self.flagged.data:
            # Data that cannot be read is reported once, and not once a checkpoint.
            self.flagged.training_data(self.reader)
        groups: dict[Group, dict[str, Plan]] = {}
        for file in track(files, "reading checkpoints", len(files)):
            with blaming(file, self.on_error):
                plan, group = self._stated(file, is_alone=len(files) == 1)
                groups.setdefault(group, {})[file] = plan
        _add_best_and_last(groups)
        plans: dict[str, Plan] = {}
        for members in track(groups.values(), "working out the models' inputs", len(groups)):
            plans |= self._plans_of_run(members)
        return [plans[file] for file in files if file in plans]

    def _files(self, paths: Iterable[str]) -> list[str]:
        """The checkpoints that the paths name, without the cards beside them, which a shell's * gives too."""
        files = []
        for path in paths:
            with blaming(path, self.on_error):
                files += [file for file in self._checkpoints_in(path) if file == path or not _is_scaler(file)]
        cards = {card_beside(file) for file in files if not file.endswith(CARD_SUFFIX)}
        return [file for file in dict.fromkeys(files) if Path(file) not in cards]

    def _checkpoints_in(self, path: str) -> list[str]:
        if self.flagged.model is None or not os.path.isdir(path):
            return checkpoints_in(path)
        loader = Loader(self.flagged.model, self.flagged.model_args)
        takes_it_whole = loader.asks_for_path and loader.parameter in OF_A_FOLDER and not loader.is_class
        return [path] if takes_it_whole else checkpoints_in(path, may_be_model=loader.may_take_path)

    def _stated(self, file: str, is_alone: bool) -> tuple[Plan, Group]:
        """The plan before any trial, and a key that the members of its group share."""
        if file.lower().endswith(".npz") and self.flagged.data is None:
            return of_embeddings(self.flagged.completed("flag", {"data": file})), Group(file, "")
        plan, checkpoint = stated_plan(file, self.flagged)
        if not is_alone and checkpoint.entries.get("is_loaded_by_path") is False:
            raise UsageError(
                f"{plan.model} takes no path, so it would return the same estimator for every file. Give it an "
                "argument `path`, and load that file."
            )
        if plan.data is None:
            raise NoData(f"{file} does not say what it was trained on. Give --data NAME or --data PATH.")
        plan = self._with_zoo_classes(plan, checkpoint)
        needed = plan.training_data(self.reader).train.inputs.plan_facts
        if "preprocess" in needed and not checkpoint.from_zoo:
            plan = with_library_steps(plan, checkpoint)
        if checkpoint.is_built:
            inside = ("head", "init") if isinstance(checkpoint.module, Sealed) else ()
            plan.refuse_flags(("weights", *inside), "vprobe does not put the weights into this model")
        if checkpoint.estimator is not None:
            plan.refuse_flags(OF_NETWORKS, "it is an estimator")
        elif "tokenizer" not in needed:
            plan.refuse_flags(OF_TEXT, f"{plan.data} holds no sentences")
        else:
            plan = _with_tokenizer(plan, checkpoint)
        run = None if checkpoint.from_zoo else run_of(os.path.abspath(plan.name), plan.hparams or {})
        shapes = {name: getattr(value, "shape", None) for name, value in checkpoint.weights.items()}
        shared = {name: value for name, value in plan.facts().items() if name not in OWN_FACTS}
        return plan, Group(run or file, digest([shared, shapes, checkpoint.model_args, stated_classes(checkpoint)]))

    def _with_zoo_classes(self, plan: Plan, checkpoint: Checkpoint) -> Plan:
        """The plan with a zoo's order of classes, which is the data's, if that has not changed since training."""
        if not checkpoint.from_zoo or not plan.sources["data"] == plan.sources.get("train_size") == "file":
            return plan
        data = plan.training_data(self.reader)
        if checkpoint.entries["data"].get("fingerprint") not in (None, data.fingerprint):
            raise InputError(f"{CHANGED_DATA.format(plan.data)}, or name other data with --data.")
        return plan.completed("file", {"classes": data.class_names})

    def _plans_of_run(self, members: dict[str, Plan]) -> dict[str, Plan]:
        """The plans of one run. Its latest checkpoint decides for all, or else one of a few earlier ones."""
        latest_first = sorted(members.values(), key=_progress, reverse=True)
        errors: list[InputError] = []
        for decider in latest_first[:: math.ceil(len(members) / MOST_MEMBERS_TRIED)]:
            with blaming(decider.name, errors.append):
                decided = self._run_trials(decider)
                break
        else:
            others = (
                f" The same goes for the {len(members) - 1} other checkpoints of its run." if len(members) > 1 else ""
            )
            with blaming(latest_first[0].name, self.on_error):
                raise InputError(f"{errors[0]}{others}") from errors[0].__cause__
            return {}
        plans = {}
        for file, member in members.items():
            with blaming(member.name, self.on_error):
                differs = member is not decider and self._differs(_applied(decided, member))
                plans[file] = _applied(self._run_trials(member) if differs else decided, member)
        return plans

    def _differs(self, plan: Plan) -> bool:
        """Whether a checkpoint contradicts what trials gave its run. Names may make two runs look like one."""
        if "trial" not in (plan.sources.get("preprocess.mean"), plan.sources.get("preprocess.size")):
            return False
        files = PlanFiles(plan, self.reader)
        counts = [int(value) for name, value in files.checkpoint.weights.items() if "num_batches_tracked" in name]
        return contradicts(plan, files.candidates[0], files.data, max(counts, default=0), self.device)

    def _run_trials(self, plan: Plan) -> Plan:
        """The plan with nothing left open. Its notes are only those of the trials, which hold for its whole run."""
        plan = replace(plan, notes=())
        if plan.checkpoint is None:
            return plan
        files = PlanFiles(plan, self.reader)
        checkpoint, data = files.checkpoint, files.data
        may_lack_scaler = plan.scaler is None and "scaler" in data.train.inputs.plan_facts and not checkpoint.from_zoo
        if may_lack_scaler:
            refuse_saved_scaler(checkpoint.folder, checkpoint.path)
        plan = decide(plan, files.candidates, data, stated_classes(checkpoint), self.device)
        if may_lack_scaler:
            refuse_missing_scaler(plan, files.candidates[0], data, self.device)
        return plan


def _applied(decided: Plan, member: Plan) -> Plan:
    """A run's decided plan, for one of its checkpoints."""
    own = {name: getattr(member, name) for name in OWN_FACTS}
    return replace(decided, **own, sources=member.sources | decided.sources, notes=(*member.notes, *decided.notes))


def _with_tokenizer(plan: Plan, checkpoint: Checkpoint) -> Plan:
    """The plan with the tokenizer that was saved with a checkpoint, and the length at which that cut texts."""
    plan = plan.completed("file", {"tokenizer": tokenizer_source(checkpoint)})
    is_saved = plan.tokenizer is not None and Path(plan.tokenizer).is_dir()
    return plan.completed("file", {"max_tokens": trained_length(Path(str(plan.tokenizer))) if is_saved else None})


def of_embeddings(plan: Plan) -> Plan:
    """The plan of data that comes with no checkpoint, and so is taken for stored embeddings."""
    if plan.architecture or plan.model:
        raise UsageError("no checkpoint is given for the model. Name one, or a folder of them.")
    plan.refuse_flags([*OF_NETWORKS, "head", "model_args"], "stored embeddings have no model")
    if plan.preprocessing != Preprocess() or plan.scaler not in (None, "none"):
        raise UsageError("stored embeddings are taken as they are. Leave out --scaler and the flags of images.")
    return plan


def _is_scaler(file: str) -> bool:
    return bool(SCALER_FILE.fullmatch(Path(file).name))


def _add_best_and_last(groups: dict[Group, dict[str, Plan]]) -> None:
    """Move each bare best.pt or last.pt to the run in its folder, if there is just one of its network."""
    runs: dict[tuple[str, str], list[Group]] = {}
    for group in groups:
        if isinstance(group.run, Run):
            runs.setdefault((group.run.folder, group.network), []).append(group)
    for group in list(groups):
        if isinstance(group.run, str) and re.search("best|last|latest|final", Path(group.run).name.lower()):
            beside = runs.get((os.path.dirname(os.path.abspath(group.run)), group.network), [])
            if len(beside) == 1:
                groups[beside[0]] |= groups.pop(group)


def _progress(plan: Plan) -> tuple[list[float], str]:
    """A sort key for how far training got: the epoch and the step that were saved, and then those in the name."""
    saved = [(plan.hparams or {}).get(name) for name in PROGRESS]
    return [count for count in saved if isinstance(count, int | float)], natural_order(plan.name)
