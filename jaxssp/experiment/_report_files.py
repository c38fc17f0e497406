"""The list of files that a report wrote, so that the next report removes those and no others."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from jaxssp._core._archive import replacing
from jaxssp.experiment import _older, _pictures

_LIST = ".report-files"


@contextlib.contextmanager
def replacing_report(folder: Path, names: list[str]) -> Iterator[None]:
    """Around the writing of the files `names`, remove the last report's other files.

    `names` are listed before they are written, so that the next report knows them even if the
    writing is cut short.
    """
    earlier = _earlier_names(folder)
    _keep_list(folder, earlier | set(names))
    for path in *folder.glob("*.csv"), *folder.glob("plots/*"):
        name = path.relative_to(folder).as_posix()
        if name in earlier and name not in names:
            path.unlink()
    yield
    _keep_list(folder, set(names))


def _earlier_names(folder: Path) -> set[str]:
    if (folder / _LIST).exists():
        return set((folder / _LIST).read_text("utf-8", errors="replace").splitlines())
    cells = _older.reported_cells(folder)
    return {"differences.csv", *_pictures.file_names(cells)} if cells else set()


def _keep_list(folder: Path, names: set[str]) -> None:
    with replacing(folder / _LIST) as file:
        file.write("".join(f"{name}\n" for name in sorted(names)).encode())
