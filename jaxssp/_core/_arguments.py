"""Checks of callers' arguments, made once, on the host."""

import dataclasses
import difflib
import itertools
import math
import numbers
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

MAX_INT32 = 2**31 - 1
_MAX_LISTED = 40


def require_concrete(function: str, *values: Any, remedy: str = "") -> None:
    """Refuse tracers in a function that runs on the host."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values)):
        raise TypeError(
            f"{function} runs on the host and was handed a tracer: call it outside jit, vmap "
            f"and scan, and pass its result in. {remedy}".strip()
        )


def is_typed_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def require_key(name: str, value: Any, remedy: str) -> None:
    """Refuse all but one JAX key, in the new form or the old."""
    if is_typed_key(value):
        is_one = value.shape == ()
    else:
        is_one = getattr(value, "dtype", None) == np.uint32 and value.shape in ((2,), (4,))
    if not is_one:
        found = f"shape {list(value.shape)}" if getattr(value, "shape", ()) else repr(value)
        raise TypeError(f"{name} must be one key, such as jax.random.key(0), not {found}. {remedy}")


def _python_scalar(name: str, value: Any) -> Any:
    require_concrete(f"The check of {name}", value)
    is_scalar_array = isinstance(value, np.ndarray | jax.Array) and value.ndim == 0
    return value.item() if is_scalar_array and not is_typed_key(value) else value


def integer(name: str, value: Any, low: int = 1, high: int = MAX_INT32) -> int:
    """A whole number in [low, high]."""
    value = _python_scalar(name, value)
    if is_typed_key(value):
        raise TypeError(f"{name} must be a whole number, such as 0, and not a JAX key")
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be from {low:,} to {high:,}, not {int(value):,}")
    return int(value)


def root_seed(value: Any) -> int:
    """The number from which all keys of a sweep follow: any uint32."""
    return integer("seed", value, low=0, high=2**32 - 1)


def real(
    name: str, value: Any, low: float = 0.0, high: float = math.inf, *, exclusive: bool = False
) -> float:
    """A finite number in [low, high], or in (low, high) if `exclusive`."""
    value = _python_scalar(name, value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if (
        not math.isfinite(number)
        or not low <= number <= high
        or (exclusive and number in (low, high))
    ):
        bounds = f"{'above' if exclusive else 'at least'} {low:g}"
        if high < math.inf:
            bounds += f" and {'below' if exclusive else 'at most'} {high:g}"
        raise ValueError(f"{name} must be a finite number {bounds}, not {number:g}")
    return number


def positive(name: str, value: Any) -> float:
    """A finite number above zero."""
    return real(name, value, exclusive=True)


def format_count(count: int) -> str:
    """A count for a message, however large."""
    return f"{count:,}" if count < 10**15 else f"about 10^{math.log10(count):.0f}"


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """One of `options`. A near miss is answered with the nearest."""
    if isinstance(value, str) and value in options:
        return value
    near = difflib.get_close_matches(str(value), list(options)[:10_000], n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    listed = ", ".join(itertools.islice(options, _MAX_LISTED))
    if len(options) > _MAX_LISTED:
        listed += ", ..."
    raise ValueError(f"unknown {name} {value!r}.{hint} Choose from: {listed or 'none'}")


def fields_of(value: Any) -> dict[str, Any]:
    """A dataclass's fields by name. Unlike `dataclasses.asdict`, it copies nothing."""
    return {field.name: vars(value)[field.name] for field in dataclasses.fields(value)}
