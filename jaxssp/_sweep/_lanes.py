"""What each lane of a tile runs."""

import dataclasses

import numpy as np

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
