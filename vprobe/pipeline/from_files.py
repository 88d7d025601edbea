"""Measure checkpoint files: all that `vprobe measure` does, as one call."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import torch

from vprobe.checkpoints.hub import PREFIX
from vprobe.data.reader import DataReader
from vprobe.errors import InputError, UsageError, blaming
from vprobe.files import check_writable, digest, located
from vprobe.measures.registry import Settings, probe_settings, requested
from vprobe.pipeline.measurement import Measurement
from vprobe.pipeline.options import MeasureOptions
from vprobe.pipeline.stand_ins import with_stand_ins
from vprobe.pipeline.store import Store
from vprobe.plans.loading import PlanFiles
from vprobe.plans.plan import Plan
from vprobe.plans.resolving import OnError, Resolver, of_embeddings
from vprobe.plans.stating import Flags, PathLike, plan_of_flags
from vprobe.records.identity import Origin
from vprobe.records.record import Record
from vprobe.redaction import without_secrets
from vprobe.runtime.hardware import plain_torch
from vprobe.runtime.parallel import Processes
from vprobe.runtime.progress import track
from vprobe.training.heads import WORST_CASE
from vprobe.usercode import USER_MODULE, import_file


def measure_files(
    paths: PathLike | Plan | Iterable[PathLike | Plan],
    data: PathLike | None = None,
    flags: Flags | None = None,
    *,
    measures: str | list[str] | None = None,
    settings: Settings | None = None,
    probes: Mapping[str, Any] | None = None,
    stand_ins: str | None = None,
    plugins: Iterable[PathLike] = (),
    hparams: Mapping[str, Any] | None = None,
    worst_case: bool = False,
    scores: bool = False,
    quick: bool = False,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    out: PathLike = "results",
    workers: int = 1,
    ray: str | None = None,
    on_record: Callable[[Record, Path], None] | None = None,
    on_error: OnError | None = None,
) -> list[Record]:
    """Measure checkpoint files and store their records, as `vprobe measure` does. Stored values are used again.

    Args:
        paths: Checkpoints as for `resolve`, the plans that `resolve` returned, or an .npz file of stored embeddings.
        data: The training data, as for `resolve`.
        flags: The command line's flags that describe the models and the data, as for `resolve`.
        measures: Names of measures or of groups. Without it, the six default measures and those of `plugins` are taken.
        settings: Each measure's settings under its name.
        probes: The `width`, `depth` or `protocol` of every V-information measure.
        stand_ins: A generator's name, the path of a ready-made set, or FILE.py:CALLABLE.
        plugins: Python files that register measures.
        hparams: Names and values to add to each record.
        worst_case: Also fit an ordinary and a worst-case head. It needs test data.
        scores: Save V-minimality's score for each example, under `out`.
        quick: Use a fixed sample of 5,000 examples, with smaller probes and fewer steps in each measure.
        seed: The seed of every random draw.
        device: Where to compute. By default a GPU, if there is one.
        batch_size: As for `measure`.
        out: The folder of records.
        workers: The number of local processes. With `ray`, the number of checkpoints that share each GPU.
        ray: The address of a Ray cluster, or "" for a running or a new local one.
        on_record: A function that is called with each record and its path, as soon as that record is finished.
        on_error: A function that is called with the error of each checkpoint that fails. Without it, the errors are
            raised together once the other checkpoints are measured and stored.

    Returns:
        The records, in the order in which they were finished.
    """
    given = [paths] if isinstance(paths, str | os.PathLike | Plan) else list(paths)
    if (data or flags) and any(isinstance(path, Plan) for path in given):
        raise UsageError(
            "a Plan already fixes the data and the flags. Give those to vprobe.resolve, which makes the Plan."
        )
    processes = Processes(workers, ray, device)
    here = processes.own_device()
    plugin_files = tuple(map(Path, plugins))
    _import_plugins(plugin_files)
    measures = _default_and_plugin_measures() if measures is None and plugin_files else measures
    options = MeasureOptions(
        measures=measures,
        settings=_all_settings(measures, settings or {}, probes or {}, stand_ins),
        heads=WORST_CASE if worst_case else {},
        plugins=plugin_files,
        hparams=without_secrets(hparams or {}),
        scores=scores,
        out=Path(out),
        stand_ins=stand_ins,
        quick=quick,
        seed=seed,
        device=device,
        batch_size=batch_size,
    )
    flagged = plan_of_flags(data, flags)
    check_writable(options.out)
    errors: list[InputError] = []
    on_error = on_error or errors.append
    files = [os.fspath(path) for path in given if not isinstance(path, Plan)]
    if not given and flagged.model:
        files = [flagged.model.rpartition(":")[0]]  # An estimator needs no file but the code that gives it.
    plans = [plan for plan in given if isinstance(plan, Plan)]
    resolved, unresolved = processes.prepare(partial(_resolved, flagged, options.reader, here, files))
    plans += resolved
    for error in unresolved:
        on_error(error)
    if data is not None and not given and not files:
        plans = [of_embeddings(flagged)]
    records = []
    for plan, result in track(processes.run(partial(_work, options), plans), "checkpoints", len(plans)):
        if isinstance(result, Exception):
            on_error(result if isinstance(result, InputError) else InputError(f"{plan.name}: {result}."))
            continue
        record, path = result
        records.append(record)
        if on_record is not None:
            on_record(record, path)
        for failure in options.failures_in(record):
            on_error(InputError(f"{plan.name}: {failure}"))
    if errors:
        raise InputError("\n".join(map(str, errors)))
    return records


def _resolved(
    flagged: Plan, reader: DataReader, device: torch.device, files: list[str]
) -> tuple[list[Plan], list[InputError]]:
    errors: list[InputError] = []
    return Resolver(flagged, reader, device, errors.append).plans(files), errors


def _default_and_plugin_measures() -> list[str]:
    """The default measures, and those that the user's files have registered."""
    return ["default", *(entry.name for entry in requested("all") if entry.function.__module__.startswith(USER_MODULE))]


def _all_settings(measures: Any, settings: Settings, probes: Mapping[str, Any], stand_ins: str | None) -> Settings:
    """Each measure's settings, with those of its probes and its stand-ins."""
    of_probes = probe_settings(requested(measures), {key: value for key, value in probes.items() if value is not None})
    settings = {name: {**of_probes.get(name, {}), **settings.get(name, {})} for name in (*of_probes, *settings)}
    chosen = requested(measures, settings)
    if unused := settings.keys() - {entry.name for entry in chosen}:
        raise UsageError(f"a setting is given for {min(unused)}, which is not being measured. Add it to --measures.")
    return with_stand_ins(settings, chosen, stand_ins)


def _import_plugins(plugins: tuple[Path, ...]) -> None:
    for plugin in plugins:
        import_file(plugin)


def _work(options: MeasureOptions, plan: Plan) -> tuple[Record, Path] | InputError:
    errors: list[InputError] = []
    with blaming(plan.name, errors.append):
        return measure_plan(plan, options)
    return errors[0]


@plain_torch()
def measure_plan(plan: Plan, options: MeasureOptions, store: Store | None = None) -> tuple[Record, Path]:
    """The record and its file. Without a `store`, that is named by the path, the identity and any settings."""
    _import_plugins(options.plugins)
    files = PlanFiles(plan, options.reader)
    measurement = Measurement(files.load(options.chosen_device, options.batch_size), options)
    if store is None:
        stem = re.sub(r"[^\w.=-]+", "_", Path(plan.name).stem)[:80].lstrip(".")
        key = measurement.identity.key
        tail = f"-{digest(options.settings, 4)}" if options.settings else ""
        store = Store(options.out / f"{stem}-{_place_of(plan)[:6]}-{key}{tail}.json", f"*-{key}*.json")
    record = measurement.run(partial(_labelled, files, options.hparams, store.path.parent), store)
    if options.scores:
        _save_scores(measurement, record, options.out / "scores" / store.path.stem)
    return record, store.path


def _place_of(plan: Plan) -> str:
    return digest(plan.name if plan.name.startswith(PREFIX) else str(located(Path(plan.name))), 16)


def _labelled(files: PlanFiles, hparams: dict[str, Any], folder: Path, record: Record) -> Record:
    """The record with its present names and origin. Its time is renewed even if no value is."""
    plan, place = files.plan, _place_of(files.plan)
    if record.origin and record.origin.place == place:
        hparams = record.origin.hparams | hparams
    is_local = plan.checkpoint is not None and not plan.checkpoint.startswith(PREFIX)
    weights = [mark.seen_from(folder) for mark in files.checkpoint.files] if is_local else []
    code = [mark.seen_from(folder) for mark in files.code]
    return replace(
        record,
        checkpoint=replace(record.checkpoint, path=plan.name),
        data=replace(record.data, name=files.data.name),
        hparams=(plan.hparams or {}) | hparams,
        origin=Origin(place, datetime.now(UTC).isoformat(timespec="microseconds"), weights, code, hparams),
    )


def _save_scores(measurement: Measurement, record: Record, stem: Path) -> None:
    """Save V-minimality's score for each example. Records hold none, so a stored value is computed again."""
    from vprobe.pipeline.scores import save_example_scores

    [measure] = requested("v_minimality")
    estimate = record.measures.get(measure.name)
    if estimate is None or estimate.scores is None:
        estimate = measure.compute(measurement.subject, measurement.options.settings.get(measure.name, {}))
    save_example_scores(estimate, measurement.subject.train, measurement.loaded.data.class_names, stem)
