"""The report's folder, and its list of the files that are the report's.

The list lets a new report replace an old one whole without touching anything else there, and
keeps a report's CSV files from being read as results.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from padchannel.errors import InputError
from padchannel.files import replace_text, replacing

MANIFEST = ".report-files"
_FIRST_LINE = "# padchannel report, format 1: these files are replaced by the next report here"


def files_of_report(folder: Path) -> set[Path]:
    manifest = folder / MANIFEST
    if not manifest.is_file():
        return set()
    names = manifest.read_text(encoding="utf-8", errors="replace").splitlines()[1:]
    files = {folder / name for name in names if name}
    # These get deleted, so a list from elsewhere must not reach out of its folder.
    return {file for file in files if folder.resolve() in file.resolve().parents}


def replace_report(folder: Path, contents: Mapping[str, bytes]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. --out takes a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".report.lock"):
        old, new = files_of_report(folder), {folder / name for name in contents}
        for path in sorted(new - old):
            if path.exists():
                raise InputError(
                    f"{path} exists and is not from an earlier report. "
                    "Move it, or choose another --out."
                )
        # Listed before they are written, so that a kill leaves none that is not ours by the list.
        _write_manifest(folder, old | new)
        for name, content in contents.items():
            (folder / name).parent.mkdir(exist_ok=True)
            with replacing(folder / name) as file:
                file.write(content)
        for path in old - new:
            path.unlink(missing_ok=True)
            with suppress(OSError):  # Goes only if that was its last file.
                path.parent.rmdir()
        _write_manifest(folder, new)


def _write_manifest(folder: Path, files: Iterable[Path]) -> None:
    names = sorted(file.relative_to(folder).as_posix() for file in files)
    replace_text(folder / MANIFEST, "\n".join([_FIRST_LINE, *names, ""]))
