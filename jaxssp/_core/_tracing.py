"""Tracing users' code afresh, and compiling it under the identity of that trace.

JAX remembers a trace under the function object, also for the body of a loop and for an inner
`jit`. It does not see the globals, attributes and arrays that the function read.
"""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import jax

from jaxssp._core._identity import Identity, identify, is_own
from jaxssp._core._releasing import release_if_repeated

T = TypeVar("T")

tracing_as = jax.make_user_context(None)
"""Inside `with tracing_as(key)`, JAX reuses only the traces that were made under an equal key."""


class Trace(NamedTuple):
    """The jaxpr of a function for one set of argument types, with its identity."""

    jaxpr: Any
    outputs: Any  # Their tree's structure.
    identity: Identity

    @property
    def key(self) -> Hashable:
        """Equal for two traces only if one compiled program serves both."""
        return self.identity, self.outputs


def trace(function: Callable[..., Any], *arguments: Any) -> Trace:
    """Trace `function` past JAX's caches, for arguments of these shapes and types."""
    with tracing_as(object()):
        traced = jax.make_jaxpr(lambda *inputs: function(*inputs), return_shape=True)
        jaxpr, outputs = traced(*shapes_of(arguments))
        names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(outputs)]
        identity = identify(jaxpr, names)
    release_if_repeated(identity.digest)
    return Trace(jaxpr, jax.tree.structure(outputs), identity)


def shapes_of(tree: Any) -> Any:
    """The shapes and types of a tree's leaves, without their places on a mesh."""

    def shape_of(leaf: Any) -> jax.ShapeDtypeStruct:
        kind = leaf if isinstance(leaf, jax.ShapeDtypeStruct) else jax.typeof(leaf)
        return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)

    return jax.tree.map(shape_of, tree)


@dataclasses.dataclass(frozen=True)
class _Structure:
    """A pytree structure that compares users' own nodes by their trace, and ours as usual."""

    code: Hashable
    built_in_part: Any
    whole: Any = dataclasses.field(compare=False)


def keyed_by_code(cls: type[T]) -> type[T]:
    """Make a frozen dataclass a pytree that `jit` tells apart by its field `code`.

    That is None, or else the key of a trace of all the users' code in its other fields. A jitted
    function must run that code under `tracing_as(code)`.
    """
    names = [field.name for field in dataclasses.fields(cls) if field.name != "code"]  # type: ignore[arg-type]

    def flatten(value: Any) -> tuple[list[tuple[Any, Any]], _Structure | None]:
        fields = [getattr(value, name) for name in names]
        if value.code is None:
            return list(zip(map(jax.tree_util.GetAttrKey, names), fields, strict=True)), None
        leaves, structure = jax.tree.flatten(fields)
        keyed = _Structure(value.code, jax.tree.structure(fields, is_own), structure)
        return [(jax.tree_util.SequenceKey(n), leaf) for n, leaf in enumerate(leaves)], keyed

    def unflatten(keyed: _Structure | None, children: Any) -> T:
        if keyed is None:
            return cls(*children)
        return cls(*jax.tree.unflatten(keyed.whole, children), code=keyed.code)  # type: ignore[call-arg]

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls
