"""Locking an experiment's folder, and reading or rebuilding its manifest."""

import contextlib
import errno
import warnings
from collections.abc import Iterator
from pathlib import Path

from jaxssp._core._archive import NewerFormat
from jaxssp.experiment import _manifest, _store
from jaxssp.experiment._manifest import CellRecord, Extent, Manifest

_NO_LOCKS = errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL


@contextlib.contextmanager
def locked(folder: Path, lock: bool = True) -> Iterator[None]:
    """Create a folder for one sweep, and lock it if `lock`. A killed process leaves no lock."""
    folder.mkdir(parents=True, exist_ok=True)
    visible = [path.name for path in folder.iterdir() if not path.name.startswith(".")]
    is_ours = _manifest.NAME in visible or any(folder.glob("cells/*/*.npz"))
    if visible and not is_ours:
        raise ValueError(
            f"{folder} holds other files, such as {visible[0]}: choose an empty folder"
        )
    with (folder / ".lock").open("a") as file:
        if lock:
            _flock(file.fileno(), folder)
        yield


def _flock(descriptor: int, folder: Path) -> None:
    import fcntl  # POSIX only, and the rest of the package does not need it.

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ValueError(f"{folder} is in use by another sweep") from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        raise ValueError(
            f"the file system of {folder} has no locks ({error.strerror}), as Lustre and NFS may "
            "be mounted: make sure that no other sweep uses the folder, and pass --no-lock, or set "
            "lock = false"
        ) from None


def manifest_of(folder: Path) -> Manifest:
    """The folder's manifest. If it is missing or damaged, rebuild it from the cells' files."""
    try:
        return Manifest.read(folder)
    except NewerFormat:
        raise
    except ValueError:
        manifest = Manifest()
    paths = sorted(folder.glob("cells/*/*.npz"), key=lambda path: path.stat().st_mtime_ns)
    for path in paths:
        with contextlib.suppress(ValueError):
            label = _store.read(path)[1]
            if label and label["folder"] == path.parent.name:
                manifest.cells[path.parent.name] = CellRecord(**label["record"])
                manifest.add(Extent(**label["run"]))
    if paths:
        warnings.warn(f"{folder / _manifest.NAME} is rebuilt from the cells' files", stacklevel=1)
    return manifest


def clear_partial(folder: Path) -> None:
    """Remove the half-written files that a killed sweep left."""
    for partial in folder.rglob(".*.partial"):
        partial.unlink()
