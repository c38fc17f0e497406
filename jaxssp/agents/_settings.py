"""An agent's settings: how they are declared, checked, listed and replaced."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import jax
import numpy as np

from jaxssp._core._arguments import choice, real
from jaxssp._core._identity import is_built_in

Confidence = Literal["practical", "theory"]

Check = Callable[[str, Any], Any]
"""Takes a setting's name and value, and returns the value as a plain Python one, or raises."""

probability: Check = functools.partial(real, high=1, exclusive=True)


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def setting(check: Check | None = None, *, static: bool = False, **options: Any) -> Any:
    """Declare a field that `from_settings` and `replace` check. A `Literal` needs no `check`."""
    return dataclasses.field(kw_only=True, metadata={"static": static, "check": check}, **options)


def _declared(cls: Any) -> list[dataclasses.Field[Any]]:
    """The dataclass fields of `cls`: first those that it declares, then those that it inherits."""
    own = inspect.get_annotations(cls)
    return sorted(dataclasses.fields(cls), key=lambda field: field.name not in own)


def _check_of(field: dataclasses.Field[Any]) -> Check | None:
    if "check" in field.metadata and typing.get_origin(field.type) is Literal:
        return functools.partial(choice, options=typing.get_args(field.type))
    return field.metadata.get("check")


class Configured:
    """A frozen dataclass of settings, some of which may sit in nested ones."""

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Build an instance from the entries of `settings` that name its fields, checking each.

        A constructor passes its `locals()`, so that defaults stand in its signature alone.
        """
        fields = {}
        for field in _declared(cls):
            if field.name in settings:
                check, value = _check_of(field), settings[field.name]
                fields[field.name] = value if check is None else check(field.name, value)
        return cls(**fields)._validated()

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in _declared(type(self))}

    def settings(self) -> dict[str, Any]:
        """Every setting that is a number, an array or a word, by name."""
        found = {}
        for name, value in self._fields().items():
            if isinstance(value, Configured):
                found.update(value.settings())
            elif value is None or jax.tree_util.all_leaves([value]):
                found[name] = value
        return found

    def _recorded(self) -> dict[str, Any]:
        """The settings as a result stores them: scalars, other objects by name, and no arrays."""
        found: dict[str, Any] = {}
        for name, value in self.settings().items():
            if isinstance(value, jax.Array | np.ndarray | np.number | np.bool_):
                if value.ndim == 0 and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
                    found[name] = value
            elif value is None or type(value) in (str, bool, int, float):
                found[name] = value
            else:  # A repr may hold an address, which differs from run to run.
                found[name] = getattr(value, "__name__", None) or str(value).split(" at 0x")[0]
        return found

    def _parts(self) -> list["Configured"]:
        """This object, and every `Configured` nested in it, such as an agent's learner."""
        inner = [value for value in self._fields().values() if isinstance(value, Configured)]
        return [self, *(part for value in inner for part in value._parts())]

    def _is_stack(self) -> bool:
        """Whether this is a stack of agents: whether a built-in setting has a batch axis.

        A user's own settings are not looked at, since a single agent may hold arrays in them.
        """
        fields = [v for part in self._parts() if is_built_in(part) for v in part._fields().values()]
        return any(getattr(value, "ndim", 0) for value in fields)

    def replace(self, **changes: Any) -> Self:
        """A copy with other settings, as if it were built with them.

        Values get the constructor's checks, unless they are tracers. So
        `jax.vmap(lambda s: run(env, agent.replace(bonus_scale=s), key, 100))` sweeps a scale.
        A change whose consequences cannot be worked out from the agent alone is refused.
        """
        for name in changes:
            choice("setting", name, self.settings())
        fields = self._fields()
        for name, value in fields.items():
            if isinstance(value, Configured):
                inner = value.settings()
                fields[name] = value.replace(**{k: v for k, v in changes.items() if k in inner})
            elif name in changes:
                fields[name] = self._checked_change(name, changes[name])
        return type(self)(**fields | self._consequences(changes))._validated()

    def _validated(self) -> Self:
        """Return `self`, or raise ValueError if settings that are valid alone are not together."""
        return self

    def _checked_change(self, name: str, value: Any) -> Any:
        check = _check_of(self.__dataclass_fields__[name])  # type: ignore[attr-defined]
        if check is None or isinstance(value, jax.core.Tracer):
            return value
        if not np.ndim(value):
            return check(name, value)
        for each in np.ravel(value).tolist():  # A stack of agents.
            check(name, each)
        return value

    def _consequences(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """New values for the fields that the constructor derived from the changed ones."""
        return {}


def refuse_stale(changes: Mapping[str, Any], source: str, derived: str) -> None:
    """Refuse a change of `source` that leaves out `derived`, which was worked out from it."""
    if source in changes and derived not in changes:
        raise ValueError(
            f"this agent's {derived} follows from {source}: replace both, or build the agent anew"
        )
