"""Whole numbers that a cast would change. They may be ids, so two states would become one."""

from typing import Any

import jax
import numpy as np

EXACT_IN_FLOAT32 = 2**24
"""float32 holds every whole number up to this one."""


def array_of(name: str, values: Any) -> np.ndarray:
    """`values` as a NumPy array of numbers, in NumPy's own type. It may share their memory."""
    try:
        array = np.asarray(values)
        array = np.array(array.tolist()) if array.dtype == object else array
    except (ValueError, TypeError):
        raise ValueError(f"{name} must be numbers of one shape, not {values!r:.80}") from None
    if array.dtype == object:  # As integers of more than 64 bits make it.
        require_unchanged(name, [n for n in array.flat if isinstance(n, int)], np.int64)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be numbers, not {values!r:.80}")
    if array.dtype == np.float64:  # As a list of integers and floats, or of uint64 and int64, is.
        require_unchanged(name, values, np.float64)
    return array


def jax_type(array: np.ndarray) -> Any:
    """The type in which JAX computes with these numbers."""
    return jax.dtypes.canonicalize_dtype(float if array.dtype.kind == "f" else array.dtype)


def changed_by_cast(values: Any, dtype: Any) -> int | None:
    """The first integer in an array or in nested lists that `dtype` cannot hold, or None.

    `dtype` has at least 32 bits. Integers are read one by one, since NumPy would round those that
    share a list with a float.
    """
    array = np.asarray(values)
    if array.dtype == object:
        values = array.tolist()
        array = np.array(values)
    elif array.dtype.kind == "f" and hasattr(values, "dtype"):
        return None
    is_large = (array > np.int32(EXACT_IN_FLOAT32)) | (array < np.int32(-EXACT_IN_FLOAT32))
    if not is_large.any():
        return None
    large = (np.asarray(number).item() for number in np.asarray(values, object)[is_large])
    integers = (number for number in large if isinstance(number, int))
    if np.dtype(dtype).kind == "f":
        most, cast = float(np.finfo(dtype).max), np.dtype(dtype).type
        return next((n for n in integers if abs(n) > most or int(cast(n)) != n), None)
    limits = np.iinfo(dtype)
    return next((n for n in integers if not limits.min <= n <= limits.max), None)


def require_unchanged(name: str, values: Any, dtype: Any) -> None:
    """Refuse `values` if a cast to `dtype` would change one of its integers."""
    if (number := changed_by_cast(values, dtype)) is not None:
        raise ValueError(
            f"{name} holds the whole number {number}, which {np.dtype(dtype)} would change: "
            f"{remedy(dtype)}, or pass a float if it may be rounded"
        )


def remedy(dtype: Any) -> str:
    """What to do about ids that are too large for `dtype`."""
    wider = ", or set JAX_ENABLE_X64=1" if np.dtype(dtype).itemsize < 8 else ""
    return f"number such ids from 0, or split each into smaller numbers{wider}"
