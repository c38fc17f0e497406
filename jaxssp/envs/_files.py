"""Problems from files."""

import os
from pathlib import Path
from typing import Any

from jaxssp._archive import read_arrays
from jaxssp.envs._arrays import from_arrays
from jaxssp.envs._factors import from_factors
from jaxssp.envs._finite import FiniteEnv
from jaxssp.envs._inputs import MAX_ENTRIES


def load(path: str | os.PathLike[str]) -> FiniteEnv:
    """Read a problem from a `.npz` file.

    The file holds the arguments of `from_factors` (`features`, `theta`, `mu`, `initial`), or
    those of `from_arrays` (`transitions`, `costs`, `initial`, and optionally `features`, `goal`
    and `layout`).
    """
    path = Path(path)
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise ValueError(f"{path}: a problem file must end in {' or '.join(_READERS)}")
    try:
        return reader(path)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None


def _read_npz(path: Path) -> FiniteEnv:
    arrays = read_arrays(path, max_entries=MAX_ENTRIES)
    tabular = "transitions" in arrays or "costs" in arrays
    needed = (
        ("transitions", "costs", "initial") if tabular else ("features", "theta", "mu", "initial")
    )
    missing = [name for name in needed if name not in arrays]
    if missing:
        raise ValueError(
            f"{', '.join(missing)} missing: a problem holds features, theta, mu and initial, or "
            f"transitions, costs and initial; this file holds {', '.join(arrays) or 'nothing'}"
        )
    if not tabular:
        return from_factors(*(arrays[name] for name in needed))
    options: dict[str, Any] = {
        name: arrays[name] for name in ("features", "goal") if name in arrays
    }
    if "layout" in arrays:
        options["layout"] = str(arrays["layout"])
    return from_arrays(*(arrays[name] for name in needed), **options)


_READERS = {".npz": _read_npz}
