"""A user's function, fixed at the moment when a problem is built from it."""

import contextlib
import functools
import warnings
import weakref
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.tree_util import Partial

from jaxssp._core._arguments import is_typed_key
from jaxssp._core._identity import Identity, built_in, has_own_code, identify
from jaxssp._core._philox import philox_key
from jaxssp._core._tracing import Trace, shapes_of, trace, tracing_as
from jaxssp._core._tree import copied, in_default_float, is_wide

_COPIES: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()


def as_partial(function: Callable[..., Any]) -> Partial:
    return function if isinstance(function, Partial) else Partial(function)


def fixed(function: Callable[..., Any], *example: Any, draws: bool = False) -> Partial:
    """`function` with the values that it reads now. The arguments of a `Partial` stay leaves.

    Args:
        function: A built-in one reads nothing but its arguments, and is returned as it is.
        *example: Its arguments, or their shapes.
        draws: It takes a key before those.
    """
    function = copied(as_partial(function))
    if not has_own_code(function):
        return function
    numbers, structure = jax.tree.flatten(function)
    try:
        return Partial(
            Program(structure, shapes_of((numbers, *example)), draws, is_wide()), numbers
        )
    except NotImplementedError:  # Some samplers, such as `poisson` in JAX 0.10, refuse Philox keys.
        if not draws or function.func is _with_default_key:
            raise
        return fixed(Partial(_with_default_key, function), *example, draws=True)


def _with_default_key(function: Partial, key: jax.Array, *arguments: Any) -> Any:
    words = jax.random.bits(key, (2,), jnp.uint32)
    return function(jax.random.wrap_key_data(words, impl="threefry2x32"), *arguments)


@built_in
class Program:
    """The traces of one function. Two that compute the same are equal, and so compile once.

    The example is traced at once, in both precisions. Other arguments, such as those under
    `shard_map`, are traced when they come, provided that the function still does what it did.
    """

    def __init__(
        self, structure: Any, example: Any, draws: bool, wide: bool, was: str | None = None
    ) -> None:
        """`was` is the digest that the first trace had before it was pickled."""
        self._structure, self._example, self._draws = structure, example, draws
        self._traces = self._traced_in(wide)
        _require_same(self._traces[0][2], was)
        # A function need not work in both. If it is called in the other, the error comes then.
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
            self._traces += self._traced_in(not wide)
        self._key = tuple(found.key for _, _, found in self._traces)

    def _traced_in(self, wide: bool) -> list[tuple[bool, Any, Trace]]:
        with jax.enable_x64(wide):
            numbers, *rest = jax.eval_shape(in_default_float, self._example)
            keys = jax.eval_shape(lambda: [[philox_key(jnp.zeros(2, "u4"))], [jax.random.key(0)]])
            shapes = [(numbers, *key, *rest) for key in (keys if self._draws else [[]])]
            traces = [trace(self._original, *each) for each in shapes]
        kept = [each._replace(jaxpr=_with_copies(each.jaxpr, {})) for each in traces]
        return [(wide, *pair) for pair in zip(shapes, kept, strict=True)]

    def _original(self, numbers: list[Any], *arguments: Any) -> Any:
        return jax.tree.unflatten(self._structure, numbers)(*arguments)

    def __call__(self, numbers: list[Any], *arguments: Any) -> Any:
        arguments = (in_default_float(numbers), *arguments)
        for wide, shapes, found in self._traces:
            if wide == is_wide() and (leaves := _as_leaves_of(shapes, arguments)) is not None:
                return jax.tree.unflatten(found.outputs, core.jaxpr_as_fun(found.jaxpr)(*leaves))
        wide, shapes, first = self._traces[0]
        no_mesh = jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))
        with jax.enable_x64(wide), no_mesh:
            _require_same(trace(self._original, *shapes), first.identity.digest)
        with tracing_as(self._key):
            return self._original(*jax.tree.map(jnp.asarray, arguments))

    def _defining_parts(self) -> list[Identity]:
        return [found.identity for _, _, found in self._traces]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key[0])

    def __deepcopy__(self, memo: Any) -> "Program":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A trace cannot be pickled, so it is made again."""
        wide, _, first = self._traces[0]
        return Program, (self._structure, self._example, self._draws, wide, first.identity.digest)


def _require_same(found: Trace, digest: str | None) -> None:
    if digest not in (None, found.identity.digest):
        raise ValueError(
            "a function of this problem must be traced again, for new kinds of argument or after "
            "pickling, but a value that it reads has changed since the problem was built: build "
            "the problem again"
        )


def _with_copies(value: Any, done: dict[int, Any]) -> Any:
    """A jaxpr, or a part of one, with copies of the NumPy arrays of which JAX keeps only views."""
    again = functools.partial(_with_copies, done=done)
    if isinstance(value, jax.Ref):
        raise ValueError(
            "a function of a problem reads a jax.Ref, whose value may change after the problem is "
            "built: read it first, as in `value = ref[...]`, and use that value in the function"
        )
    if isinstance(value, np.ndarray):
        return _COPIES.setdefault(identify(value, jax.typeof(value).weak_type).digest, value.copy())
    if isinstance(value, core.Literal):
        return core.Literal(again(value.val), value.aval)
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(map(again, value))
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr) and id(value) not in done:
        jaxpr: Any = getattr(value, "jaxpr", value)
        equations = [
            e.replace(invars=again(e.invars), params={k: again(v) for k, v in e.params.items()})
            for e in jaxpr.eqns
        ]
        jaxpr = jaxpr.replace(eqns=equations, outvars=again(jaxpr.outvars))
        if isinstance(value, core.ClosedJaxpr):
            jaxpr = core.ClosedJaxpr(jaxpr, again(value.consts))
        done[id(value)] = jaxpr
    return done.get(id(value), value)


def _as_leaves_of(shapes: Any, arguments: Any) -> list[Any] | None:
    """The arguments in the types of `shapes`, or None if they are of other types."""
    wanted = jax.tree.leaves(shapes)
    structure = cast(Any, jax.tree.structure(shapes))
    try:
        leaves = [jnp.asarray(part) for part in structure.flatten_up_to(arguments)]
    except (ValueError, TypeError):
        return None
    for place, (leaf, shape) in enumerate(zip(leaves, wanted, strict=True)):
        if is_typed_key(shape):
            if leaf.dtype == np.uint32 and leaf.shape == (2,):  # The older form of a key.
                leaf = jax.random.wrap_key_data(leaf)
        elif not is_typed_key(leaf) and _may_cast(leaf.dtype, shape.dtype):
            leaf = jnp.asarray(leaf, shape.dtype)
        is_plain = jax.typeof(leaf).sharding.mesh.empty
        if (leaf.shape, leaf.dtype) != (shape.shape, shape.dtype) or not is_plain:
            return None
        leaves[place] = leaf
    return leaves


def _may_cast(given: Any, wanted: Any) -> bool:
    """Any number may stand for a float. Whole numbers keep the type in which they overflow."""
    return given == wanted or jnp.issubdtype(wanted, jnp.floating)
