"""Frozen dataclass pytrees, and the few things that are done to whole trees."""

import dataclasses
import math
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jaxssp._core._identity import built_in
from jaxssp._core._promotion import usual_promotion

T = TypeVar("T")

Scalar = Any
"""A numeric leaf: a Python number on the host, an array or a tracer under a transformation."""


def static(**options: Any) -> Any:
    """Declare a field that is part of the compiled program, not one of its inputs."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass whose fields, but for `static` ones, are pytree children.

    Users' code calls its methods, so they are entry points, and run under `usual_promotion`.
    """
    return pytree_around_users_code(usual_promotion(cls))


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree_around_users_code(cls: type[T]) -> type[T]:
    """As `pytree`, but the caller's rules of promotion still check the code that it calls."""
    own_repr = cls.__repr__ is not object.__repr__
    frozen = dataclasses.dataclass(frozen=True, eq=False, repr=not own_repr)(cls)
    return jax.tree_util.register_dataclass(built_in(frozen))


def select(keep_new: jax.Array, new: T, old: T) -> T:
    """Choose between two trees. A leaf that they share is passed through, not copied."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(keep_new, a, b), new, old)


def stack(trees: list[T]) -> T:
    """Stack trees of one structure along a new first axis. Host leaves stay on the host."""

    def join(*leaves: Any) -> Any:
        on_device = any(isinstance(leaf, jax.Array) for leaf in leaves)
        return jnp.stack(leaves) if on_device else np.stack(leaves)

    return jax.tree.map(join, *trees)


def take(tree: T, index: Any) -> T:
    """Index the first axis of every leaf."""
    index = np.asarray(index) if isinstance(index, list) and index else index  # JAX refuses lists.
    return jax.tree.map(lambda leaf: leaf[index], tree)


def copied(tree: T) -> T:
    """The tree with its own NumPy arrays, which the caller can no longer change in place."""
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, tree)


def is_wide() -> bool:
    """Whether JAX is in 64-bit mode."""
    return jax.dtypes.canonicalize_dtype(float) == np.float64


def in_default_float(tree: T) -> T:
    """Cast floating leaves to JAX's default float, so that one run has one precision."""

    def cast(leaf: Any) -> Any:
        floating = jnp.issubdtype(jax.typeof(leaf).dtype, jnp.floating)
        return jnp.asarray(leaf, jnp.result_type(float)) if floating else leaf

    return jax.tree.map(cast, tree)


def strong(leaf: Any) -> jax.Array:
    """A state's leaf without JAX's weak type, so that its dtype stays the same through a run."""
    kind = jax.typeof(leaf).dtype
    return jnp.asarray(leaf, float if jnp.issubdtype(kind, jnp.floating) else kind)


def num_bytes(tree: Any) -> int:
    """The size of a tree of arrays, or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


@pytree
class _Bits:
    words: Any  # [..., 2] uint32


def seal(tree: Any) -> Any:
    """Store float64 leaves as integers, which jit and `device_put` do not round to float32."""

    def encode(leaf: Any) -> Any:
        leaf = np.asarray(leaf)
        if leaf.dtype != np.float64:
            return leaf
        return _Bits(np.ascontiguousarray(leaf[..., None]).view(np.uint32))

    return jax.tree.map(encode, tree)


def unseal(tree: Any) -> Any:
    """Undo `seal`, giving read-only NumPy arrays and Python scalars."""

    def decode(leaf: Any) -> Any:
        if isinstance(leaf, _Bits):
            leaf = np.ascontiguousarray(leaf.words).view(np.float64)[..., 0]
        array = np.asarray(leaf).view()
        array.flags.writeable = False
        return array if array.ndim else array.item()

    return jax.tree.map(decode, tree, is_leaf=lambda node: isinstance(node, _Bits))
