"""A study's own record: its runs, and what all of them must share."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from padchannel.config import TrainConfig
from padchannel.errors import ChangedDataError, DamagedError, InputError
from padchannel.files import replace_text
from padchannel.runs.record import FORMAT_VERSION, DatasetRecord, read_record

STUDY = "padchannel-study.json"
_RUN_DEPTH = 3  # MODEL/VARIANT/seedN


class StudyRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    recipe: dict[str, Any]
    lengths: list[int]
    """The numbers of epochs that it has been asked for. It may go back to any of them."""
    dataset: DatasetRecord | None
    runs: list[str]

    def admit(self, config: TrainConfig, dataset: DatasetRecord | None, root: Path) -> None:
        """Refuse a run that could not be pooled with the others."""
        shared = TrainConfig.of(config.model_dump() | self.recipe)
        changes = config.changes_since(shared, self.lengths)
        of_data = dataset.changes_since(self.dataset) if dataset else []
        if changes or of_data:
            undo = " Take added images out, and put one of its class under each removed name."
            raise (ChangedDataError if of_data else InputError)(
                f"{root} is a different study: {'; '.join(changes + of_data)}. Restore those to "
                f"continue it, or choose another --output-dir for a new one.{undo * bool(of_data)}"
            )


def read_study(root: Path) -> StudyRecord | None:
    """None if there is no sound record, as in a study that an earlier release began."""
    with suppress(DamagedError, FileNotFoundError, NotADirectoryError):
        return read_record(root / STUDY, StudyRecord)
    return None


def write_study(root: Path, record: StudyRecord) -> None:
    if (root / STUDY).exists() and read_study(root) is None:
        shutil.copy(root / STUDY, root / f"{STUDY}.damaged")
    replace_text(root / STUDY, record.model_dump_json(indent=2) + "\n")


def study_of(run: Path) -> StudyRecord | None:
    parts = run.absolute().parts
    study = read_study(Path(*parts[:-_RUN_DEPTH]))
    return study if study and "/".join(parts[-_RUN_DEPTH:]) in study.runs else None
