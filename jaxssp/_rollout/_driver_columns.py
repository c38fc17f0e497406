"""The columns of a log, as a `Driver` is given them: lists, tuples or arrays of n values."""

from typing import Any

import numpy as np

from jaxssp._core._arguments import is_typed_key


def at_step(step: int, count: int) -> str:
    """The words " at step N" for a message, or "" if there is only one step."""
    return f" at step {step:,}" if count > 1 else ""


def length_of(values: Any) -> int | None:
    """The length of a list, a tuple or an array with an axis. None for anything else."""
    has_axis = isinstance(values, list | tuple | range) or getattr(values, "ndim", 0) > 0
    return len(values) if has_axis else None


def is_numeric(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf"


def column_of(name: str, values: Any, count: int | None = None) -> Any:
    """Check that `values` is a column of `count` entries. Returns a list or an array."""
    if (length := length_of(values)) is None:
        raise ValueError(f"{name} must be a list or an array of steps, not {values!r:.80}")
    if count not in (None, length):
        raise ValueError(
            f"{name} has {length:,} entries, and must have {count:,}, one for each step"
        )
    if not length:
        raise ValueError(f"{name} has no entries")
    if is_typed_key(values):
        return values
    return list(values) if isinstance(values, list | tuple | range) else np.asarray(values)


def numbers_of(name: str, values: Any, count: int | None = None) -> np.ndarray:
    """[n] float64, from a column of numbers or of arrays that hold one number each."""
    column = column_of(name, values, count)
    if is_numeric(column) and column.size == len(column):
        return column.astype(np.float64).ravel()
    numbers = np.empty(len(column))
    for step, value in enumerate(column):
        try:
            numbers[step] = float(np.asarray(value).item())
        except (ValueError, TypeError, OverflowError):
            raise ValueError(
                f"{name} must be one number, not {value!r:.80}{at_step(step, len(column))}"
            ) from None
    return numbers


def indices_of(name: str, values: Any, limit: int, count: int | None = None) -> np.ndarray:
    """[n] int32, from 0 to `limit` − 1."""
    numbers = numbers_of(name, values, count)
    is_valid = (numbers >= 0) & (numbers < limit) & (numbers == np.floor(numbers))
    if not is_valid.all():
        step = int(is_valid.argmin())
        raise ValueError(
            f"{name} must be from 0 to {limit - 1}, and whole, not {numbers[step]:.15g}"
            f"{at_step(step, len(numbers))}"
        )
    return numbers.astype(np.int32)


def require_next_states(column: Any, at_goal: np.ndarray) -> None:
    """Refuse a next state of None, except at a step that reaches the goal."""
    for step, state in enumerate(column):
        if state is None and not at_goal[step]:
            raise ValueError(
                f"next_state is None{at_step(step, len(column))}, but at_goal is false: pass the "
                "state that the step led to, also at a time-out"
            )
