"""Our own run folders."""

from padchannel.analysis import published
from padchannel.analysis.run import Conditions, Run
from padchannel.errors import InputError
from padchannel.runs.folder import CONFIG, RECORD, RunFolder, is_finished
from padchannel.runs.record import DatasetRecord, RunRecord


def read_folder(folder: RunFolder) -> Run:
    if not folder.is_run():
        raise InputError(f"{folder.path} lacks {CONFIG} or {RECORD}, which say what was trained.")
    config, record, history = folder.config(), folder.record(), folder.metrics()
    curve = {entry["epoch"]: float(entry["val_acc1"]) for entry in history}
    return Run(
        config.model,
        config.variant,
        _conditions(config.recipe(), record.dataset, folder),
        source=str(folder.path),
        best=max(curve.values(), default=None),
        curve=curve,
        seed=config.seed,
        finished=is_finished(history, config),
        partial=record.first_epoch > 0 or min(curve, default=0) > 0,
        costs=record.costs,
        provenance=_provenance(record),
    )


def _conditions(
    recipe: dict[str, object], dataset: DatasetRecord | None, folder: RunFolder
) -> Conditions:
    if dataset is None:
        return Conditions(recipe, file=folder.path)
    size = dataset.classes, dataset.train_images, dataset.val_images
    return Conditions(
        recipe,
        dataset=dataset.fingerprint,
        dataset_name=dataset.fingerprint[:8],
        dataset_description=str(dataset),
        classes=dataset.classes,
        full_imagenet=size == published.IMAGENET_SIZE,
    )


def _provenance(record: RunRecord) -> str:
    facts: dict[str, None] = {"run folder": None}
    for launch in record.launches:
        torch = launch.versions.get("torch")
        commit = launch.commit and f"commit {launch.commit[:12]}"
        facts |= dict.fromkeys(filter(None, [launch.device, torch and f"torch {torch}", commit]))
    return ", ".join(facts)
