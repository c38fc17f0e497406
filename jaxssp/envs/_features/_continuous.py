"""Features of points in a box, for continuous states."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from jaxssp._core._arguments import format_count, integer, positive, root_seed
from jaxssp._core._numerics import fold
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tree import pytree, static
from jaxssp.envs import _checks
from jaxssp.envs._features._sparse import MAX_SIZE, marked

MAX_FEATURES = 2**16


@pytree
class _Box:
    low: Array  # [n]
    span: Array  # [n]
    sides: tuple[int, ...] = static()

    def scaled(self, point: Any) -> Array:
        """[n] Where `point` lies, from 0 to 1 along each axis. One outside is moved to the edge."""
        is_array = jax.tree_util.all_leaves([point])
        coordinates = jnp.ravel(jnp.asarray(point)) if is_array else ravel_pytree(point)[0]
        if coordinates.shape != self.low.shape:
            raise ValueError(
                f"these features take {len(self.low)} coordinates, not {len(coordinates)}"
            )
        return jnp.clip((coordinates - self.low) / self.span, 0, 1)


def corners(low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
    """[n] each: a caller's corners of a box, checked."""
    low, high = (np.atleast_1d(_checks.numbers(*pair)) for pair in (("low", low), ("high", high)))
    if low.ndim != 1 or low.shape != high.shape:
        raise ValueError(f"low and high must be vectors of one length, not {low} and {high}")
    if not (np.isfinite(low) & np.isfinite(high) & (low < high)).all():
        raise ValueError(f"low must be below high on each axis, and both finite: {low}, {high}")
    return low, high


def _box(low: Any, high: Any, name: str, sides: Any, least: int) -> _Box:
    low, high = corners(low, high)
    if np.ndim(sides) and len(sides) != len(low):
        raise ValueError(f"{name} must be one number, or one for each of the {len(low)} axes")
    listed = sides if np.ndim(sides) else [sides] * len(low)
    span = high.astype(np.float64) - low
    return _Box(
        jnp.array(low, float),
        jnp.asarray(span, float),
        tuple(integer(name, side, low=least) for side in listed),
    )


def _require_few(count: int, limit: int = MAX_FEATURES) -> None:
    if count > limit:
        raise ValueError(f"that makes {format_count(count)} features; the limit is {limit:,}")


def _product(factors: list[Array]) -> Array:
    """The outer product along the last axis, flattened."""
    product, *rest = factors
    for factor in rest:
        product = (product[..., None] * factor[..., None, :]).reshape(*factor.shape[:-1], -1)
    return product


@usual_promotion
def _radial(box: _Box, width: Array, point: Any) -> Array:
    def along(x: Array, side: int) -> Array:
        squares = ((x * (side - 1) - jnp.arange(side)) / width) ** 2
        bumps = jnp.exp((squares.min() - squares) / 2)  # The largest is 1, so none underflows.
        return bumps / jnp.linalg.norm(bumps)

    return _product([along(*pair) for pair in zip(box.scaled(point), box.sides, strict=True)])


def radial_features(
    low: Any, high: Any, side: Any = 6, *, width: float = 0.7
) -> Callable[[Any], Array]:
    """A function from a point [n] to Gaussian bumps on a grid, [sideⁿ], scaled to norm 1.

    Args:
        low: [n] The box's lower corner. A point outside the box counts as one on its edge.
        high: [n] Its upper corner.
        side: The centres along an axis, from edge to edge: one number, or one for each axis.
        width: Each bump's standard deviation, as a share of the distance between centres.

    >>> radial_features([0, 0], [1, 1], side=3)(jnp.array([0.2, 0.9])).shape
    (9,)
    """
    box = _box(low, high, "side", side, least=2)
    _require_few(math.prod(box.sides))
    return Partial(_radial, box, jnp.asarray(positive("width", width), float))


@usual_promotion
def _tiles(box: _Box, shifts: Array, point: Any) -> Any:
    scaled = box.scaled(point)
    cells = jnp.floor(scaled * jnp.array(box.sides) + shifts).astype(jnp.int32)
    extents = [side + 1 for side in box.sides]
    strides = jnp.array([math.prod(extents[axis + 1 :]) for axis in range(len(extents))], jnp.int32)
    firsts = math.prod(extents) * jnp.arange(len(shifts), dtype=jnp.int32)
    # A point that is not a number has no cell.
    indices = jnp.where(
        jnp.isnan(scaled).any(), -1, firsts + fold(jnp.add, cells * strides, axis=1)
    )
    return marked(indices, len(shifts) * math.prod(extents))


def tile_features(
    low: Any, high: Any, tiles: Any = 4, *, tilings: int = 4
) -> Callable[[Any], Array]:
    """A function from a point [n] to its tile coding, [tilings · (tiles + 1)ⁿ], of norm 1.

    Tiling j is shifted by j (2i + 1) / `tilings` of a tile along axis i (Miller and Glanz 1996),
    so that the tilings do not line up along the diagonal. These are `sparse_features`, of which
    there may be 2²⁰.

    Args:
        low: As for `radial_features`.
        high: As for `radial_features`.
        tiles: The tiles that span an axis: one number, or one for each axis.
        tilings: How many shifted grids.
    """
    box = _box(low, high, "tiles", tiles, least=1)
    tilings = integer("tilings", tilings)
    _require_few(tilings * math.prod(side + 1 for side in box.sides), MAX_SIZE)
    shifts = np.outer(np.arange(tilings), 2 * np.arange(len(box.sides)) + 1) % tilings / tilings
    return Partial(_tiles, box, jnp.asarray(shifts, float))


@usual_promotion
def _waves(box: _Box, frequencies: Array, phases: Array, point: Any) -> Array:
    angles = fold(jnp.add, frequencies * box.scaled(point)[:, None]) + phases
    return jnp.cos(angles) / math.sqrt(len(phases))


def fourier_features(
    low: Any, high: Any, order: int = 3, *, coupling: int | None = None
) -> Callable[[Any], Array]:
    """A function from a point [n] to its Fourier basis (Konidaris et al. 2011), of norm at most 1.

    With x scaled to [0, 1]ⁿ, there is a feature cos(π cᵀx) for each c in {0, ..., `order`}ⁿ.

    Args:
        low: As for `radial_features`.
        high: As for `radial_features`.
        order: The highest frequency along an axis.
        coupling: The most axes along which one feature varies; by default all. With 2, the number
            of features grows like (n · `order`)² / 2, which suits many axes.

    >>> fourier_features([0] * 8, [1] * 8, order=2, coupling=2)(jnp.zeros(8)).shape
    (129,)
    """
    box, order = _box(low, high, "order", 1, least=1), integer("order", order)
    axes = len(box.sides)
    counts = range(min(axes if coupling is None else integer("coupling", coupling), axes) + 1)
    size = sum(math.comb(axes, count) * order**count for count in counts)
    _require_few(size)
    _checks.require_size("the frequencies", size, axes)
    frequencies, row = np.zeros((size, axes)), 0
    for count in counts:
        for chosen in itertools.combinations(range(axes), count):
            waves = list(itertools.product(range(1, order + 1), repeat=count))
            frequencies[row : row + len(waves), list(chosen)] = waves
            row += len(waves)
    return Partial(_waves, box, jnp.asarray(np.pi * frequencies.T, float), jnp.zeros(size))


def random_features(
    low: Any, high: Any, size: int = 256, *, width: float | None = None, seed: int = 0
) -> Callable[[Any], Array]:
    """A function from a point [n] to random waves (Rahimi and Recht 2007), [size], of norm under 1.

    They stand in for Gaussian bumps at every point, and their number need not grow with n. The
    first is constant.

    Args:
        low: As for `radial_features`.
        high: As for `radial_features`.
        size: k.
        width: The bumps' standard deviation, as a share of the box's side. By default it is
            0.5 / ⁿ√k · √n: what that many features can resolve.
        seed: Of the waves' directions and phases.
    """
    box, size = _box(low, high, "size", 1, least=1), integer("size", size, high=MAX_FEATURES)
    axes = len(box.sides)
    _checks.require_size("the frequencies", size, axes)
    if width is None:
        width = 0.5 * size ** (-1 / axes) * math.sqrt(axes)
    generator = np.random.RandomState(root_seed(seed))  # Its stream is the same in every NumPy.
    frequencies = generator.standard_normal((axes, size)) / positive("width", width)
    phases = generator.uniform(0, 2 * np.pi, size)
    frequencies[:, 0] = phases[0] = 0
    return Partial(_waves, box, jnp.asarray(frequencies, float), jnp.asarray(phases, float))
