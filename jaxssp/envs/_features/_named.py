"""Features over a problem's box, by name, so that a file or a flag can choose and size them."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxssp._core._arguments import choice, integer
from jaxssp.envs._features._continuous import (
    fourier_features,
    radial_features,
    random_features,
    tile_features,
)

Features = Callable[[Any], Array]


def _tiles(low: Any, high: Any, *, side: Any = None, tilings: int = 8) -> Features:
    if side is None:
        side = 8 if np.size(low) <= 3 else 4
    return tile_features(low, high, side, tilings=tilings)


def _radial(low: Any, high: Any, *, side: Any = None, width: float = 0.7) -> Features:
    if side is None:
        side = {1: 10, 2: 10, 3: 6}.get(np.size(low), 3)
    return radial_features(low, high, side, width=width)


def _fourier(low: Any, high: Any, *, side: int = 4, coupling: int | None = None) -> Features:
    return fourier_features(low, high, integer("side", side, low=2) - 1, coupling=coupling)


_KINDS: dict[str, Callable[..., Features]] = {
    "tiles": _tiles,
    "radial": _radial,
    "fourier": _fourier,
    "random": random_features,
}


def _sizes_of(name: str) -> list[str]:
    return list(inspect.signature(_KINDS[name]).parameters)[2:]


SIZES = frozenset(size for name in _KINDS for size in _sizes_of(name))


def named_features(name: str, box: tuple[Any, Any] | None, sizes: dict[str, Any]) -> Features:
    """See `with_features`."""
    choice("features", name, _KINDS)
    for size in sizes:
        choice(f"option of {name} features", size, _sizes_of(name))
    if box is None:
        raise ValueError(
            f"{name} features need a problem with coordinates: a map, a bounded observation, or "
            "from_functions(..., box=(low, high)). Pass a function or an array instead"
        )
    return _KINDS[name](*box, **sizes)
