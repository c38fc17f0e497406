"""Files: written atomically, and read within limits and without pickle."""

import contextlib
import importlib
import io
import itertools
import math
import os
import tarfile
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

COMPRESSIONS = {".gz": "gzip", ".xz": "lzma", ".bz2": "bz2"}
"""The module that unpacks each ending. Some builds of Python lack one, so it is imported late."""

_TAR_MARKS, _TAR_MARK_AT = (b"ustar\0", b"ustar  \0"), 257  # POSIX's, GNU's, and their offset.


class NewerFormat(ValueError):
    """A file is sound, but a later jaxssp wrote it."""


def user_path(path: str | os.PathLike[str]) -> Path:
    """The path, with a leading `~` as the home folder. `Path.expanduser` refuses `~draft.csv`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_arrays(path: Path, arrays: Mapping[str, Any], *, compress: bool = False) -> None:
    """Write a `.npz` file at exactly `path`."""
    with replacing(path) as file:
        (np.savez_compressed if compress else np.savez)(file, allow_pickle=False, **arrays)


class _Refused(ValueError):
    """An array of the archive is pickled, too large, or cut short."""


def read_arrays(path: Path, max_entries: float = math.inf) -> dict[str, np.ndarray]:
    """Read a `.npz` file. Damage and oversized arrays raise ValueError, before any allocation."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                for member in archive.infolist():
                    archive.open(member).close()  # That compares its two copies of its name.
                return {
                    member.filename.removesuffix(".npy"): _read(archive, member, max_entries)
                    for member in archive.infolist()
                    if member.filename.endswith(".npy")
                }
        except (_Refused, MemoryError):
            raise
        except Exception as error:  # zipfile and NumPy raise a dozen kinds on a damaged header.
            raise ValueError(f"not a whole .npz file ({error})") from None


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo, max_entries: float) -> np.ndarray:
    name = member.filename.removesuffix(".npy")
    with archive.open(member) as file:
        first_version = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = header(file)
        entries = math.prod(shape)
        if dtype.hasobject:
            raise _Refused(f"{name} holds pickled objects; save it as an array of numbers")
        if entries > max_entries:
            raise _Refused(f"{name} holds {entries:,} numbers; the limit is {max_entries:,}")
        if entries * dtype.itemsize > member.file_size:
            raise _Refused(f"{name} is cut short")
        file.seek(0)
        array = npy.read_array(file, allow_pickle=False)
        file.read()  # The checksum is tested at the end.
        return array


@contextlib.contextmanager
def open_text(path: Path, max_bytes: int) -> Iterator[IO[str]]:
    """A UTF-8 file, with its line ends as they are and without a byte-order mark.

    One that ends in .gz, .xz or .bz2 is unpacked, and the limit is on what it unpacks to. That may
    be a tar archive of one file, which is how Storm compresses a model.
    """
    if (size := path.stat().st_size) > max_bytes:
        raise ValueError(f"the file has {size:,} bytes; the limit is {max_bytes:,}")
    module = COMPRESSIONS.get(path.suffix.lower())
    with importlib.import_module(module).open(path) if module else path.open("rb") as file:
        content = _unpacked(file, path.suffix, max_bytes) if module else file
        try:
            with io.TextIOWrapper(content, encoding="utf-8-sig", newline="") as text:
                yield text
        except UnicodeDecodeError:
            raise ValueError("the file is not UTF-8 text; save it as UTF-8") from None


def _unpacked(packed: IO[bytes], ending: str, max_bytes: int) -> Any:
    """The bytes of a compressed file, or of the one file in a compressed tar archive.

    A first pass unpacks everything and keeps nothing. That tests the size and the checksum, and is
    far quicker than parsing.
    """
    try:
        head = packed.read(tarfile.BLOCKSIZE)
        size = len(head)
        while size <= max_bytes and (block := packed.read(2**20)):
            size += len(block)
    except Exception as error:  # Each module has errors of its own.
        raise ValueError(
            f"it is damaged, or not a {ending} file ({error}): if it is plain text, drop the "
            f"{ending} from its name, and otherwise fetch or compress it again"
        ) from None
    _require_within(size, max_bytes)
    packed.seek(0)
    return _only_file(packed, max_bytes) if head.startswith(_TAR_MARKS, _TAR_MARK_AT) else packed


def _only_file(tar: IO[bytes], max_bytes: int) -> Any:
    """Open the one file of a tar archive, not counting folders and macOS's `._` files."""
    try:
        archive = tarfile.TarFile(fileobj=tar)
        files = (m for m in archive if m.isfile() and not Path(m.name).name.startswith("._"))
        found = list(itertools.islice(files, 2))
    except tarfile.TarError as error:
        raise ValueError(f"its tar archive is damaged ({error}): fetch or pack it again") from None
    if len(found) != 1:
        raise ValueError(
            f"it is a tar archive of {'several files' if found else 'no file'}: unpack it, and "
            "load the file that you want"
        )
    _require_within(found[0].size, max_bytes)  # A sparse file is larger than its archive.
    return archive.extractfile(found[0])


def _require_within(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise ValueError(f"the file unpacks to more than the limit of {max_bytes:,} bytes")
