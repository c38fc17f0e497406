"""Telling whether two problems, agents or functions are the same.

`identify` hashes the types that are listed here, and no others. A value with any other part is
*unknown*, and equals nothing, so work on it is compiled and computed afresh.
"""

import dataclasses
import enum
import functools
import hashlib
import json
import re
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend import core, random
from jax.tree_util import Partial

from jaxssp._core._arguments import fields_of, is_typed_key

T = TypeVar("T")

_NAMES: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_PRIMITIVES = {
    member
    for module in (core.primitives, random, jax.lax, jax.lax.linalg)
    for member in vars(module).values()
    if isinstance(member, core.Primitive)
}
_PRIVATE_PRIMITIVES = re.compile(  # Pure ones of JAX's that it does not export.
    "call_hi_primitive|custom_vmap_call|dot_general_ext|empty|eval_jaxpr|geqp3|geqrf|"
    "platform_index|random_(clone|poisson|unwrap|wrap)"
)
_NO_EFFECT = re.compile(  # Parameters that name or place a computation, or repeat another one.
    "name|inline|policy|computation|(in|out)_tree|ctx_mesh|devices|srcs|(in_|out_)?shardings?"
)
_JAX_TYPES: dict[str, Callable[[Any], Any]] = {  # Private ones, and the part that defines each.
    "jax._src.custom_batching.ClosedRule": lambda closed: closed.rule,
    "jax._src.flattree.FTTuple": lambda tree: [len(part) for part in tree.unpack()],
    "jax._src.numpy.hijax.Nonzero": lambda primitive: primitive.params,
    "jax._src.numpy.hijax.SearchSorted": lambda primitive: primitive.params,
}
_GENERATORS = "threefry2x32", "philox4x32", "jaxssp_philox", "rbg", "unsafe_rbg"
_MAX_RULE_DEPTH = 4


@dataclasses.dataclass(frozen=True)
class Identity:
    """A fingerprint of a value. Two identities are equal only if their values compute the same."""

    digest: str  # Of the parts that are known.
    is_traced: bool  # It covers a jaxpr, so it holds under these library versions alone.
    unknown: str | None  # The name of a part that could not be read.
    _token: object  # None, unless there is such a part: then it equals no other.


def built_in(code: T) -> T:
    """Declare that a class or a function is ours, and reads nothing but its fields or arguments.

    It is then known by its name, under any version of JAX. Rename one whose results change.
    """
    named: Any = code
    module = "" if isinstance(code, type) else named.__module__.rpartition(".")[2]
    _NAMES[code] = f"{module}.{named.__name__}"
    return code


def is_built_in(value: Any) -> bool:
    """Whether the class of `value` was declared `built_in`. A user's subclass does not count."""
    return type(value) in _NAMES


def is_own(node: Any) -> bool:
    """Whether a node of a pytree is of a user's class, or binds a user's function."""
    if type(node) is Partial:
        return not is_built_in(node.func) and _name_of(node.func) is None
    is_plain = node is None or type(node) in (tuple, list, dict) or is_built_in(node)
    return not is_plain and not jax.tree_util.all_leaves([node])


def has_own_code(tree: Any) -> bool:
    """Whether any node `is_own`. Only a trace can tell what such a tree does."""
    return any(map(is_own, jax.tree.leaves(tree, is_leaf=is_own)))


def identify(*values: Any) -> Identity:
    """The identity of numbers, words, built-in pytrees with their static fields, and jaxprs."""
    return _Reader().read(values)


def _name_of(function: Any) -> str | None:
    return _NAMES.get(function) if isinstance(function, type(_name_of)) else None


def _digest(words: Any) -> str:
    return hashlib.sha256(json.dumps(words).encode()).hexdigest()


@dataclasses.dataclass
class _Reader:
    """Turns values into JSON's types, and notes what it met on the way."""

    rules: tuple[str, ...] | None = ()  # The derivative rules that it is inside; None to read none.
    is_traced: bool = False
    unknown: str | None = None
    digests: dict[Any, str] = dataclasses.field(default_factory=dict)  # Of the jaxprs so far.

    def read(self, value: Any) -> Identity:
        digest = _digest(self.words(value))
        return Identity(digest, self.is_traced, self.unknown, self.unknown and object())

    def words(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is bytes:
            return hashlib.sha256(value).hexdigest()
        if kind is Identity:
            self.is_traced |= value.is_traced
            self.unknown = self.unknown or value.unknown
            return value.digest
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return self._array(value)
        if isinstance(value, np.dtype | enum.Enum):
            return [kind.__name__, value.name]
        if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
            return self.digests.get(value) or self._jaxpr(value)
        if isinstance(value, core.Primitive) and value in _PRIMITIVES:
            return value.name
        if is_built_in(value):
            return [_NAMES[kind], self.words(getattr(kind, "_defining_parts", fields_of)(value))]
        if kind is Partial:
            return self.words(("Partial", value.func, value.args, value.keywords))
        if kind is dict:
            return {"dict": [self.words(item) for item in sorted(value.items())]}
        if type(value) is type(random.threefry_prng_impl) and value.name in _GENERATORS:
            return value.name
        if isinstance(value, tuple | list):
            return [self.words(part) for part in value]
        if read := _JAX_TYPES.get(f"{kind.__module__}.{kind.__name__}"):
            return [kind.__name__, self.words(read(value))]
        return _name_of(value) or self._not_known(getattr(value, "__name__", kind.__name__))

    def _not_known(self, name: str) -> str:
        self.unknown = self.unknown or name
        return "unknown"

    def _array(self, value: Any) -> Any:
        if isinstance(value, jax.core.Tracer) or value.dtype == object:
            return self._not_known(type(value).__name__)
        with jax.ensure_compile_time_eval():
            array = np.asarray(jax.random.key_data(value) if is_typed_key(value) else value)
        return [str(value.dtype), value.shape, hashlib.sha256(array.tobytes()).hexdigest()]

    def _jaxpr(self, closed: Any) -> str:
        self.is_traced, jaxpr = True, getattr(closed, "jaxpr", closed)
        numbers: dict[Any, int] = {}

        def name(atom: Any) -> Any:
            if type(aval := atom.aval) is not jax.core.ShapedArray:
                return self._not_known(type(aval).__name__)
            if isinstance(atom, core.Literal):
                return self._array(np.asarray(atom.val)), aval.str_short()
            return numbers.setdefault(atom, len(numbers)), aval.str_short()

        words = [
            self.words(getattr(closed, "consts", ())),
            *map(name, jaxpr.constvars + jaxpr.invars),
        ]
        for each in jaxpr.eqns:
            primitive = each.primitive
            if primitive not in _PRIMITIVES and not _PRIVATE_PRIMITIVES.fullmatch(primitive.name):
                self._not_known(primitive.name)
            options = {k: v for k, v in each.params.items() if not _NO_EFFECT.fullmatch(k)}
            if options.pop("jvp_jaxpr_fun", None) is not None and self.rules is not None:
                options["rule"] = self._rule(each, jaxpr, self.rules)
            words += (
                primitive.name,
                self.words(options),
                [*map(name, (*each.invars, *each.outvars))],
            )
        return self.digests.setdefault(closed, _digest([words, *map(name, jaxpr.outvars)]))

    def _rule(self, equation: Any, jaxpr: Any, outer: tuple[str, ...]) -> Identity | int | str:
        """Identify a `custom_jvp` rule, with the rules that it calls.

        Most rules call their own function again, so one that is already being read gives its depth.
        """
        try:
            derivative = _derivative(equation, jaxpr)
        except Exception:  # A rule need not work until it is used.
            return self._not_known("custom_jvp")
        if (shallow := _Reader(rules=None).read(derivative).digest) in outer:
            return outer.index(shallow)
        if len(outer) == _MAX_RULE_DEPTH:
            return self._not_known("custom_jvp")
        return _Reader((*outer, shallow)).read(derivative)


def _derivative(equation: Any, jaxpr: Any) -> Any:
    """The jaxpr of `jax.jvp` of one equation of `jaxpr`."""
    inputs = [core.Var(atom.aval) for atom in equation.invars]
    alone = [equation.replace(invars=inputs)]
    jaxpr = jaxpr.replace(constvars=[], invars=inputs, outvars=equation.outvars, eqns=alone)
    call = core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, []))
    avals, split = [each.aval for each in inputs], equation.params["num_consts"]

    def jvp(constants: Any, primals: Any, tangents: Any) -> Any:
        return jax.jvp(functools.partial(call, *constants), primals, tangents)

    tangents = [aval.to_tangent_aval() for aval in avals[split:]]
    return jax.make_jaxpr(jvp)(avals[:split], avals[split:], tangents)
