"""Our own run folders."""

import re

from padchannel.analysis.run import Conditions, Run
from padchannel.errors import InputError
from padchannel.runs.folder import CONFIG, RECORD, RunFolder, is_finished, within
from padchannel.runs.record import DatasetRecord, RunRecord


def read_folder(folder: RunFolder, datasets: list[DatasetRecord]) -> Run:
    """`datasets` collects the different ones met so far."""
    if not folder.is_run():
        raise InputError(f"{folder.path} lacks {CONFIG} or {RECORD}, which say what was trained.")
    config, record, history = folder.config(), folder.record(), folder.metrics()
    epochs = {entry["epoch"]: entry for entry in within(history, config)}
    finished, launches = is_finished(history, config), record.launches
    return Run(
        config.model,
        config.variant,
        _conditions(config.recipe(), record.dataset, datasets, folder),
        source=str(folder.path),
        history=epochs,
        seed=config.seed,
        finished=finished,
        partial=record.first_epoch > 0 or min(epochs, default=0) > 0,
        costs=record.costs,
        divergence=None if finished else folder.progress().divergence(),
        hardware=frozenset(re.sub(r"^cuda:\d+ \((.*)\)$", r"\1", each.device) for each in launches),
        software=frozenset(
            (name, re.sub(r"([0-9a-f]{12})[0-9a-f]+", r"\1", version))  # digests, shortened
            for launch in launches
            for name, version in [("commit", launch.commit), *launch.versions.items()]
            if version
        ),
        plugin=config.plugin,
        lengths=tuple(n for n in record.lengths if n - 1 in epochs and n < config.epochs),
        provenance=_provenance(record),
    )


def _conditions(
    recipe: dict[str, object],
    dataset: DatasetRecord | None,
    known: list[DatasetRecord],
    folder: RunFolder,
) -> Conditions:
    if dataset is None:
        return Conditions(recipe, file=folder.path)
    # A repaired file leaves it the same dataset, and a record without content fits any.
    number = next(
        (n for n, other in enumerate(known) if not dataset.changes_since(other)), len(known)
    )
    if number == len(known) or not known[number].content:
        known[number : number + 1] = [dataset]
    copies = sum(other.fingerprint == dataset.fingerprint for other in known[:number])
    return Conditions(
        recipe,
        dataset=number,
        dataset_name=dataset.fingerprint[:8] + f"-{copies + 1}" * bool(copies),
        dataset_description=f"{dataset}. {dataset.unlike_imagenet()}".rstrip(". "),
        classes=dataset.classes,
        full_imagenet=not dataset.unlike_imagenet(),
    )


def _provenance(record: RunRecord) -> str:
    facts: dict[str, None] = {"run folder": None}
    for launch in record.launches:
        torch = launch.versions.get("torch")
        commit = launch.commit and f"commit {launch.commit[:12]}"
        facts |= dict.fromkeys(filter(None, [launch.device, torch and f"torch {torch}", commit]))
    return ", ".join(facts)
