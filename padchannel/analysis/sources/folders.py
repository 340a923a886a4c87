"""Our own run folders."""

from padchannel.analysis.run import Conditions, Run
from padchannel.errors import InputError
from padchannel.runs.folder import CONFIG, RECORD, RunFolder, is_finished, within
from padchannel.runs.record import DatasetRecord, RunRecord


def read_folder(folder: RunFolder, datasets: list[DatasetRecord]) -> Run:
    """`datasets` collects the different ones met so far."""
    if not folder.is_run():
        raise InputError(f"{folder.path} lacks {CONFIG} or {RECORD}, which say what was trained.")
    config, record, history = folder.config(), folder.record(), folder.metrics()
    curve = {entry["epoch"]: float(entry["val_acc1"]) for entry in within(history, config)}
    return Run(
        config.model,
        config.variant,
        _conditions(config.recipe(), record.dataset, datasets, folder),
        source=str(folder.path),
        best=max(curve.values(), default=None),
        curve=curve,
        seed=config.seed,
        finished=is_finished(history, config),
        partial=record.first_epoch > 0 or min(curve, default=0) > 0,
        costs=record.costs,
        divergence=None if is_finished(history, config) else folder.progress().divergence(),
        software=frozenset(
            (name, version[:12])
            for launch in record.launches
            for name, version in [("commit", launch.commit), *launch.versions.items()]
            if version
        ),
        lengths=tuple(n for n in record.lengths if n - 1 in curve and n < config.epochs),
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
