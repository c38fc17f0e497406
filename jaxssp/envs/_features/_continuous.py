"""Features of points in a box, for continuous states."""

import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxssp._core._arguments import format_count, integer, positive, root_seed
from jaxssp._core._identity import built_in
from jaxssp._core._numerics import fold
from jaxssp.envs import _checks
from jaxssp.envs._features._base import MAX_SIZE, Features, unit_value
from jaxssp.envs._features._boxes import Box
from jaxssp.envs._features._tilings import shifts_of

MAX_FEATURES = 2**16


def _require_few(count: int, limit: int = MAX_FEATURES) -> None:
    if count > limit:
        raise ValueError(f"that makes {format_count(count)} features; the limit is {limit:,}")


def _product(factors: list[Array]) -> Array:
    """The outer product along the last axis, flattened."""
    product, *rest = factors
    for factor in rest:
        product = (product[..., None] * factor[..., None, :]).reshape(*factor.shape[:-1], -1)
    return product


@built_in
def _radial(box: Box, width: Array, point: Any) -> Array:
    def along(x: Array, side: int) -> Array:
        squares = ((x * (side - 1) - jnp.arange(side)) / width) ** 2
        bumps = jnp.exp((squares.min() - squares) / 2)  # The largest is 1, so none underflows.
        return bumps / jnp.linalg.norm(bumps)

    return _product([along(*pair) for pair in zip(box.scaled(point), box.sides, strict=True)])


def radial_features(low: Any, high: Any, side: Any = 6, *, width: float = 0.7) -> Features:
    """Features of a point [n]: Gaussian bumps on a grid, [sideⁿ], scaled to norm 1.

    Args:
        low: [n] The box's lower corner; for points that are dictionaries, a dictionary like them.
            A point outside the box counts as one on its edge.
        high: [n] Its upper corner.
        side: The centres along an axis, from edge to edge: one number, or one for each axis.
        width: Each bump's standard deviation, as a share of the distance between centres.

    >>> radial_features([0, 0], [1, 1], side=3)(jnp.array([0.2, 0.9])).shape
    (9,)
    """
    box = Box.of(low, high, "side", side, least=2)
    _require_few(size := math.prod(box.sides))
    return Features(Partial(_radial, box, jnp.asarray(positive("width", width), float)), size)


@built_in
def _tiles(box: Box, shifts: Array, point: Any) -> tuple[Array, Array]:
    scaled = box.scaled(point)
    cells = jnp.floor(scaled * jnp.array(box.sides) + shifts).astype(jnp.int32)
    extents = [side + 1 for side in box.sides]
    strides = jnp.array([math.prod(extents[axis + 1 :]) for axis in range(len(extents))], jnp.int32)
    firsts = math.prod(extents) * jnp.arange(len(shifts), dtype=jnp.int32)
    # A point that is not a number has no cell.
    indices = jnp.where(
        jnp.isnan(scaled).any(), -1, firsts + fold(jnp.add, cells * strides, axis=1)
    )
    return indices, unit_value(len(shifts))


def tile_features(
    low: Any, high: Any, tiles: Any = 4, *, tilings: int = 4, displacement: Any = None
) -> Features:
    """Features of a point [n]: its tile coding, [tilings · (tiles + 1)ⁿ], of norm 1.

    They are sparse, and there may be 2²⁰.

    Args:
        low: As for `radial_features`.
        high: As for `radial_features`.
        tiles: The tiles that span an axis: one number, or one for each axis.
        tilings: How many shifted grids.
        displacement: Tiling j is shifted by j · `displacement[i]` / `tilings` of a tile along axis
            i. By default it is the odd numbers that share no factor with `tilings` (after Miller
            and Glanz 1996), so that each axis has every shift, and no two tilings line up along the
            diagonal where that can be avoided.
    """
    box = Box.of(low, high, "tiles", tiles, least=1)
    tilings = integer("tilings", tilings)
    _require_few(size := tilings * math.prod(side + 1 for side in box.sides), MAX_SIZE)
    axes = len(box.sides)
    shifts = shifts_of(axes, tilings, displacement)
    is_reshifted = (shifts != shifts_of(axes, tilings, 2 * np.arange(axes) + 1)).any()
    return Features(
        Partial(_tiles, box, jnp.asarray(shifts, float)), size, True, bool(is_reshifted)
    )


@built_in
def _waves(box: Box, frequencies: Array, phases: Array, point: Any) -> Array:
    angles = fold(jnp.add, frequencies * box.scaled(point)[:, None]) + phases
    return jnp.cos(angles) / math.sqrt(len(phases))


def fourier_features(
    low: Any, high: Any, order: int = 3, *, coupling: int | None = None
) -> Features:
    """Features of a point [n]: its Fourier basis (Konidaris et al. 2011), of norm at most 1.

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
    box, order = Box.of(low, high, "order", 1, least=1), integer("order", order)
    axes = len(box.sides)
    counts = range(min(axes if coupling is None else integer("coupling", coupling), axes) + 1)
    size = sum(math.comb(axes, count) * order**count for count in counts)
    _require_few(size)
    _checks.require_size("the frequencies", size, axes)
    frequencies, row = np.zeros((size, axes)), 0
    for count in counts:
        for chosen in itertools.combinations(range(axes), count):
            orders = list(itertools.product(range(1, order + 1), repeat=count))
            frequencies[row : row + len(orders), list(chosen)] = orders
            row += len(orders)
    waves = jnp.asarray(np.pi * frequencies.T, float), jnp.zeros(size)
    return Features(Partial(_waves, box, *waves), size)


def random_features(
    low: Any, high: Any, size: int = 256, *, width: float | None = None, seed: int = 0
) -> Features:
    """Features of a point [n]: random waves (Rahimi and Recht 2007), [size], of norm under 1.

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
    box, size = Box.of(low, high, "size", 1, least=1), integer("size", size, high=MAX_FEATURES)
    axes = len(box.sides)
    _checks.require_size("the frequencies", size, axes)
    if width is None:
        width = 0.5 * size ** (-1 / axes) * math.sqrt(axes)
    generator = np.random.RandomState(root_seed(seed))  # Its stream is the same in every NumPy.
    frequencies = generator.standard_normal((axes, size)) / positive("width", width)
    phases = generator.uniform(0, 2 * np.pi, size)
    frequencies[:, 0] = phases[0] = 0
    waves = jnp.asarray(frequencies, float), jnp.asarray(phases, float)
    return Features(Partial(_waves, box, *waves), size)
