"""Features over a problem's box, by name, so that a file or a flag can choose and size them."""

import inspect
from collections.abc import Callable
from typing import Any

from jax.tree_util import Partial

from jaxssp._core._arguments import choice, integer
from jaxssp.envs._features._base import Features, as_one_vector
from jaxssp.envs._features._boxes import corners
from jaxssp.envs._features._continuous import (
    fourier_features,
    radial_features,
    random_features,
    tile_features,
)

_SIDES = {  # For 1, 2, 3, 4 and more axes.
    "tiles": (8, 8, 8, 6, 4),
    "radial": (10, 10, 6, 3, 3),
    "fourier": (10, 10, 6, 3, 3),
}


def _tiles(low: Any, high: Any, *, side: Any, tilings: int) -> Features:
    return tile_features(low, high, side, tilings=tilings)


def _radial(low: Any, high: Any, *, side: Any, width: float = 0.7) -> Features:
    return radial_features(low, high, side, width=width)


def _fourier(low: Any, high: Any, *, side: int, coupling: int | None = None) -> Features:
    return fourier_features(low, high, integer("side", side, low=2) - 1, coupling=coupling)


KINDS: dict[str, Callable[..., Features]] = {
    "tiles": _tiles,
    "radial": _radial,
    "fourier": _fourier,
    "random": random_features,
}


def _sizes_of(name: str) -> list[str]:
    return list(inspect.signature(KINDS[name]).parameters)[2:]


SIZES = frozenset(size for name in KINDS for size in _sizes_of(name))


def default_sizes(name: str, box: tuple[Any, Any]) -> dict[str, Any]:
    """The defaults that set how many features of this kind the box gets."""
    if name == "random":
        return {"size": 256}
    side = _SIDES[name][min(len(corners(*box)[0]), 5) - 1]
    return {"side": side, "tilings": 8} if name == "tiles" else {"side": side}


def named_features(name: str, box: tuple[Any, Any] | None, sizes: dict[str, Any]) -> Any:
    """The features of that name over `box`, with `sizes` in place of the defaults.

    "raw" is the state itself as one vector, and needs no box.
    """
    given = {size: value for size, value in sizes.items() if value is not None}
    if choice("features", name, [*KINDS, "raw"]) == "raw":
        if given:
            raise ValueError(f"raw features have no option {', '.join(given)}")
        return Partial(as_one_vector)
    for size in sizes:
        choice(f"option of {name} features", size, _sizes_of(name))
    if box is None:
        raise ValueError(
            f"{name} features need a problem with coordinates: a map, a bounded observation, or "
            "from_functions(..., box=(low, high)). Pass a function or an array instead"
        )
    return KINDS[name](*box, **default_sizes(name, box) | given)
