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
    """A job's lanes share its problem and its agent, unless it has `lane_agents`, or its problem
    is a stack: then its agent and its reference are too."""

    job: Job
    seeds: np.ndarray  # [width] uint32
    real: np.ndarray  # [width] bool: False for padding, which never runs.

    @classmethod
    def in_place(cls, job: Job, seeds: range, width: int) -> "Lanes":
        """The tile that holds `seeds`, where seed i is in lane i mod `width`."""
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
