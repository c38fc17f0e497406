"""What a run records."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.tree_util import Partial

from jaxssp._core._arguments import integer, require_concrete
from jaxssp._core._programs import as_partial

_EVERY_EPISODE_UP_TO = 128


@dataclasses.dataclass(frozen=True)
class Record:
    """What a run records. `record=n` and `record=[...]` are short for `Record(points=...)`.

    Attributes:
        points: When the curves are recorded: a number of evenly spaced points, or a list of
            episode counts. The last episode is always added. By default, at most 128 points that
            suit both linear and logarithmic axes.
        steps: Keep the first this many steps as a trajectory.
        probe: A pure function `probe(env, agent, memory, key)`, such as those of `jaxssp.probes`.
            It is called at each point, and `Result.probes` holds the pytree that it returns.
    """

    points: int | Sequence[int] | None = None
    steps: int = 0
    probe: Callable[..., Any] | None = None


def probe_of(record: Any) -> Partial | None:
    if not isinstance(record, Record) or record.probe is None:
        return None
    if not callable(record.probe):
        raise TypeError(
            f"probe must be a function f(env, agent, memory, key), not {record.probe!r}"
        )
    return as_partial(record.probe)


def resolve(record: Any, num_episodes: int) -> tuple[np.ndarray, int]:
    """The increasing episode counts at which to record, and the length of the trajectory."""
    record = record if isinstance(record, Record) else Record(record)
    require_concrete("Reading record", record.points)
    if record.points is None and num_episodes <= _EVERY_EPISODE_UP_TO:
        points = _evenly(num_episodes, num_episodes)
    elif record.points is None:
        early = np.geomspace(1, num_episodes, 29).round()
        points = np.append(_evenly(100, num_episodes), early)
    elif np.ndim(record.points) == 0:
        points = _evenly(integer("record", record.points, high=2**24), num_episodes)
    else:
        listed: Any = record.points
        points = np.array([integer("a recorded episode", k, high=num_episodes) for k in listed])
    points = np.union1d(points, [num_episodes]).astype(np.int32)
    return points, integer("Record.steps", record.steps, low=0, high=2**27)


def _evenly(count: int, num_episodes: int) -> np.ndarray:
    count = min(count, num_episodes)
    return -(-np.arange(1, count + 1) * num_episodes // count)
