"""Problems from files."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxssp._core._archive import COMPRESSIONS, read_arrays, user_path
from jaxssp._core._arguments import choice
from jaxssp.envs._checks import MAX_ENTRIES
from jaxssp.envs._families._gridworld import gridworld
from jaxssp.envs._finite import FiniteEnv
from jaxssp.envs._readers import _drn, _maps, _moving_ai, _tables, _tracks
from jaxssp.envs._readers._arrays import from_arrays
from jaxssp.envs._readers._factors import from_factors


def load(path: str | os.PathLike[str], **options: Any) -> FiniteEnv:
    """Read a problem from a file, and solve it. The ending gives the format, and so the options.

    .npz
        The arguments of `from_arrays`, or those of `from_factors`. Options take their place.
    .drn
        An MDP or DTMC exported by Storm. `goal` is a label or a list of them. `cost` is a reward
        model, needed if there are several, or one number for every step. `initial` is a state, in
        place of `init`. `terminal_costs` is as for `from_arrays`, by label.
    .csv, .tsv
        Columns named state, action, next_state, probability, and cost or reward. `goal` is a state
        or a list of them; by default the one named "goal". `initial` is a state, a list of them, or
        probabilities by state; by default "0" or "start". `decimal` is "." or ",". `cost` is one
        number for every step. `terminal_costs` is as for `from_arrays`, by name.
    .map
        A map for `gridworld`, with its `slip` and `costs`. Or one of Moving AI's, with `initial`
        and `goal` as (x, y), and `slip`, the chance of going one of the other seven ways.
    .racetrack, .track
        A track for `racetrack`, in ZMDP's or in Barto's format, with its `error_probability`.

    All but .npz may be compressed, with a further ending of .gz, .xz or .bz2. Such a file may
    hold a tar archive of one file, as Storm's do.
    """
    path = user_path(path)
    try:
        reader = _reader_of(path)
        return reader(path, **options) if reader in _OWN_CHECKS else _call(reader, path, options)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None


def _reader_of(path: Path) -> Callable[..., FiniteEnv]:
    ending = path.suffix.lower()
    if ending in COMPRESSIONS:
        ending = Path(path.stem).suffix.lower()
        if ending == ".npz":
            raise ValueError("a .npz file is an archive itself: unpack it, and load the .npz")
    if ending not in _READERS:
        raise ValueError(
            f"a problem file must end in {' or '.join(_READERS)}. A compressed text file has "
            f"{' or '.join(COMPRESSIONS)} after that"
        )
    return _READERS[ending]


def _call(reader: Callable[..., FiniteEnv], source: Any, options: dict[str, Any]) -> FiniteEnv:
    for option in options:
        choice("option", option, list(inspect.signature(reader).parameters)[1:])
    return reader(source, **options)


def _read_npz(path: Path, /, **options: Any) -> FiniteEnv:
    arrays = read_arrays(path, max_entries=MAX_ENTRIES) | options
    tabular = "transitions" in arrays or "costs" in arrays
    build: Callable[..., FiniteEnv] = from_arrays if tabular else from_factors
    needed = ["transitions", "costs"] if tabular else ["features", "theta", "mu"]
    if missing := [name for name in (*needed, "initial") if name not in arrays]:
        raise ValueError(
            f"{', '.join(missing)} missing: a problem holds features, theta, mu and initial, or "
            f"transitions, costs and initial; this file holds {', '.join(arrays) or 'nothing'}"
        )
    for name in arrays:
        choice("option" if name in options else "array", name, inspect.signature(build).parameters)
    return build(**{name: str(x) if name == "layout" else x for name, x in arrays.items()})


def _read_map(path: Path, /, **options: Any) -> FiniteEnv:
    lines = _maps.read_lines(path)
    if _moving_ai.has_header(lines):
        return _call(_moving_ai.read, lines, options)
    return _call(gridworld, "\n".join(lines), options)


_READERS: dict[str, Callable[..., FiniteEnv]] = {
    ".npz": _read_npz,
    ".drn": _drn.read,
    ".csv": _tables.read,
    ".tsv": _tables.read,
    ".map": _read_map,
    ".racetrack": _tracks.read_zmdp,
    ".track": _tracks.read_barto,
}
_OWN_CHECKS = _read_npz, _read_map  # Their options depend on what the file holds.
