"""`Features`: a map from a state to k numbers, as a plain value that knows if it is sparse."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxssp._core._arguments import integer
from jaxssp._core._identity import built_in, has_own_code
from jaxssp._core._programs import as_partial
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tracing import trace
from jaxssp._core._tree import pytree, static
from jaxssp.envs._features._boxes import without_keys

MAX_SIZE = 2**20


@pytree
class Features:
    """A map from a state to `size` numbers. Sparse ones stay sparse under every method but `dense`.

    The factories, such as `tile_features`, return these. `Features(function, size)` makes dense
    ones of any JAX function, so that they can be joined with others. Multiply or divide by a number
    to scale them.

    >>> parity = sparse_features(lambda x: x % 2, size=2)
    >>> both = parity.of(lambda state: state["x"]).join(2 * parity.of(lambda state: state["y"]))
    >>> both({"x": 5, "y": 4}).tolist()
    [0.0, 1.0, 2.0, 0.0]
    >>> [part.tolist() for part in both.active({"x": 5, "y": 4})]
    [[1, 2], [1.0, 2.0]]
    """

    # If sparse, it gives [m] indices and [m] values; or one value [], if that is the same always.
    _function: Callable[[Any], Any]
    size: int = static()
    is_sparse: bool = static(default=False)
    _is_reshifted: bool = static(default=False)  # See `Sparse`.

    def __post_init__(self) -> None:
        if callable(self._function):
            object.__setattr__(self, "_function", as_partial(self._function))

    @usual_promotion
    def __call__(self, state: Any) -> Array:
        """[size] The whole vector."""
        found = self._function(state)
        return _sparse_features_as_a_vector(*found, self.size) if self.is_sparse else found

    def active(self, state: Any) -> tuple[Array, Array]:
        """[m] int32 indices, and their [m] values. Of dense features, all are active."""
        if not self.is_sparse:
            values = jnp.asarray(self._function(state), float)
            if values.shape != (self.size,):
                raise ValueError(f"features of size {self.size} gave shape {list(values.shape)}")
            return jnp.arange(self.size, dtype=jnp.int32), values
        indices, values = self._function(state)
        return indices, jnp.broadcast_to(values, indices.shape)

    def of(self, function: Callable[[Any], Any]) -> "Features":
        """The features of `function(state)`, such as of one part of the state."""
        return dataclasses.replace(
            self, _function=Partial(_of, self._function, as_partial(function))
        )

    def join(self, *others: "Features") -> "Features":
        """These features and then the others, as one vector. It is sparse if any part is."""
        parts = (self, *others)
        if not all(isinstance(part, Features) for part in others):
            raise TypeError("only Features can be joined: write envs.Features(function, size)")
        size = integer("the joined size", sum(part.size for part in parts), high=MAX_SIZE)
        is_sparse = any(part.is_sparse for part in parts)
        return Features(Partial(_joined, parts), size, is_sparse)

    def dense(self) -> "Features":
        """The same numbers as dense features, of which an agent reads every one."""
        return Features(Partial(_spread_out, self), self.size) if self.is_sparse else self

    def __mul__(self, factor: Any) -> "Features":
        if jnp.ndim(factor):
            raise ValueError(f"features are scaled by one number, not by shape {jnp.shape(factor)}")
        return dataclasses.replace(
            self, _function=Partial(_scaled, self, jnp.asarray(factor, float))
        )

    __rmul__ = __mul__
    __array_ufunc__ = None  # So that a NumPy number on the left leaves the product to this class.

    def __truediv__(self, divisor: Any) -> "Features":
        return self * (1 / divisor)

    def __repr__(self) -> str:
        return f"Features(size={self.size}, is_sparse={self.is_sparse})"


@built_in
def _of(features: Partial, function: Partial, state: Any) -> Any:
    return features(function(state))


@built_in
def _scaled(features: Features, factor: Array, state: Any) -> Any:
    found = features._function(state)
    return (found[0], factor * found[1]) if features.is_sparse else factor * found


@built_in
def _joined(parts: tuple[Features, ...], state: Any) -> Any:
    indices, values, first = [], [], 0
    for part in parts:
        own, numbers = part.active(state)
        indices.append(jnp.where((own >= 0) & (own < part.size), first + own, -1))
        values.append(numbers)
        first += part.size
    if not any(part.is_sparse for part in parts):
        return jnp.concatenate(values)
    return jnp.concatenate(indices), jnp.concatenate(values)


@built_in
def _spread_out(features: Features, state: Any) -> Array:
    return spread(*features.active(state), features.size)


@built_in
def as_one_vector(tree: Any) -> Array:
    """[k] All the numbers of a pytree, in the order of its leaves. Typed keys are left out."""
    leaves = jax.tree.leaves(without_keys(tree))
    return jnp.concatenate([jnp.ravel(jnp.asarray(leaf, float)) for leaf in leaves])


def spread(indices: Array, values: Array, size: int) -> Array:
    """[size] The vector with `values` at `indices`. An index outside it makes it NaN."""
    vector = jnp.zeros(size).at[indices].add(values)
    return jnp.where(((indices >= 0) & (indices < size)).all(), vector, jnp.nan)


def squared_norm(indices: Array, values: Array) -> Array:
    """[] ‖`spread`‖², in which the values of a repeated index are added before they are squared."""
    return (values * ((indices == indices[:, None]) * values).sum(axis=1)).sum()


@jax.jit(static_argnames="size")
def _sparse_features_as_a_vector(indices: Array, values: Array, size: int) -> Array:
    """`spread`, under a name that `as_features` can find in a trace."""
    return spread(indices, values, size)


def as_features(features: Any, state: Any) -> Features:
    """A caller's features of states like `state`. A plain function may also give [A, d].

    A function that calls sparse features makes them dense, which changes how agents learn. So that
    gets a warning; or an error, where it returns their vector unchanged.
    """
    if not callable(features):
        raise TypeError(f"features must be a function of the state, not {type(features).__name__}")
    if isinstance(features, Features) and (features.is_sparse or not has_own_code(features)):
        return features
    jaxpr, name = trace(features, state).jaxpr.jaxpr, "_sparse_features_as_a_vector"
    if name in str(jaxpr):
        message = (
            "this function calls sparse features, which makes them dense: agents then learn "
            "otherwise, and far more slowly. To keep them sparse, write tiles.of(lambda s: s[:2]), "
            "2 * tiles or tiles.join(others), with no jit. If you mean it, call tiles.dense()"
        )
        last = jaxpr.eqns[-1]
        if last.params.get("name") == name and list(last.outvars) == list(jaxpr.outvars):
            raise ValueError(message)
        warnings.warn(message, stacklevel=4)
    if isinstance(features, Features):
        return features
    return Features(features, math.prod(jaxpr.outvars[0].aval.shape[-1:]) if jaxpr.outvars else 0)


def unit_value(count: int) -> Array:
    """[] The value that gives `count` active features a norm of 1."""
    return jnp.asarray(1 / math.sqrt(count), float)


@built_in
def _from_indices(active: Partial, state: Any) -> tuple[Array, Array]:
    found = active(state)
    has_values = isinstance(found, tuple) and len(found) == 2 and _are_floats(found[1])
    indices = jnp.asarray(found[0] if has_values else found)
    if indices.ndim > 1 or not indices.size or not jnp.issubdtype(indices.dtype, jnp.integer):
        raise ValueError(
            "active(state) must give [m] whole numbers, or a tuple of those and [m] floats, not "
            f"{indices.dtype}{list(indices.shape)}"
        )
    indices = jnp.atleast_1d(indices)
    if indices.dtype.itemsize > 4:  # One that is out of range must stay so.
        indices = jnp.clip(indices.astype(jnp.int64), -1, MAX_SIZE)
    if not has_values:
        return indices.astype(jnp.int32), unit_value(len(indices))
    return indices.astype(jnp.int32), jnp.broadcast_to(jnp.asarray(found[1], float), indices.shape)


def _are_floats(values: Any) -> bool:
    return jnp.issubdtype(jnp.asarray(values).dtype, jnp.floating)


def sparse_features(active: Callable[[Any], Any], size: int) -> Features:
    """Features of which only a few are not zero in each state.

    `lsvi-adaptive`, `sarsa` and `q-learning` read only those, so their work does not grow with
    `size`.

    Args:
        active: `active(state)` is the [m] indices of the active features, from 0 to `size` − 1.
            Each has the value 1 / √m, for a norm of 1. Or it is a tuple of the indices and their
            [m] float values. An index that is listed twice counts twice, and one outside that
            range stops the seed.
        size: k, at most 2²⁰.

    >>> sparse_features(lambda x: jnp.array([x % 2]), size=3)(5).tolist()
    [0.0, 1.0, 0.0]
    """
    if not callable(active):
        raise TypeError(f"active must be a function of the state, not {type(active).__name__}")
    size = integer("size", size, high=MAX_SIZE)
    return Features(Partial(_from_indices, as_partial(active)), size, is_sparse=True)
