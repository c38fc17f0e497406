"""What each lane of a tile runs."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tracing import tracing_as
from jaxssp._core._tree import in_default_float
from jaxssp._rollout._loop import Job


@dataclasses.dataclass(frozen=True)
class Lanes:
    """The job and the seeds of one tile.

    All lanes share the job's problem and agent, with two exceptions. With `lane_agents`, each lane
    has its own agent. If the problem is a stack, each has its own problem, agent and reference.
    """

    job: Job
    seeds: np.ndarray  # [width] uint32
    real: np.ndarray  # [width] bool: False for padding, which never runs.

    @classmethod
    def in_place(cls, job: Job, seeds: range, width: int) -> "Lanes":
        """Make the lanes for `seeds`, with seed i in lane i mod `width` and padding elsewhere."""
        numbers = np.arange(width) + seeds.start - seeds.start % width
        real = (numbers >= seeds.start) & (numbers < seeds.stop)
        return cls(job, numbers.astype(np.uint32), real)


def split(places: range, width: int) -> list[range]:
    """Cut a range at the multiples of `width`."""
    firsts = range(places.start - places.start % width, places.stop, width)
    return [range(max(first, places.start), min(first + width, places.stop)) for first in firsts]


@usual_promotion
def over_lanes(function: Callable[..., Any], job: Job, *lanes: Any, out_axes: Any = 0) -> Any:
    """Map `function(job, ...)` over the lanes, each with its own job."""

    def one(own: dict[str, Any], *lane: Any) -> Any:
        return function(dataclasses.replace(job, lane_agents=None, **own), *lane)

    own = {"env": job.env, "agent": job.agent, "reference": job.reference}
    axes: dict[str, int | None] = dict.fromkeys(own, 0 if job.env.batch_shape else None)
    if job.lane_agents is not None:
        own["agent"], axes["agent"] = job.lane_agents, 0
    with tracing_as(job.code):
        return jax.vmap(one, (axes, *[0] * len(lanes)), out_axes)(in_default_float(own), *lanes)
