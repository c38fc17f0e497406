"""The settings that several agents have."""

import dataclasses
import functools
from typing import Any, Literal

from jaxssp._core._arguments import integer, positive, real
from jaxssp._core._pages import FIXED_CAPACITY, GROWING_CAPACITY
from jaxssp.agents._settings import optional, setting
from jaxssp.agents.blocks import Ridge, ridge
from jaxssp.envs._spaces import Space

Confidence = Literal["practical", "theory"]


def b_star() -> Any:
    return setting(check=real, doc="B*, the largest optimal value.")


def clip_factor() -> Any:
    return setting(3.0, positive, "The 3 in 3B*.")


def cost_scale() -> Any:
    return setting(1.0, positive, "The unit of cost: the largest cost.")


def cost_floor() -> Any:
    return setting(
        0.0,
        real,
        "The agent plans as if no cost were lower, so that it leaves a free loop. `agents.make` "
        "sets B* / (1000 T*) where a cost is below that.",
    )


def least_deviation() -> Any:
    return setting(0.01, positive, "The least σ of a weighted step, as a share of B*.")


def slots() -> Any:
    return setting(
        None,
        optional(integer),
        "Where moves are counted, as with one-hot features, the next states that a pair has room "
        "for. By default, enough.",
        static=True,
    )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Storage:
    """How a linear agent keeps its history: the arguments of `blocks.ridge`."""

    slots: int | None = slots()
    buffer_size: int = setting(
        GROWING_CAPACITY,
        integer,
        "With more states than this, the agent keeps the next states that it has seen. Unless it "
        "merges them, it starts with room for this many, and `sweep` adds room as it is needed.",
        static=True,
    )
    merge_radius: float | None = setting(
        None,
        optional(positive),
        "Merge kept next states whose features differ by at most this share of their norm, such "
        "as 0.1. It bounds a plan's cost, and biases its targets.",
    )
    max_anchors: int = setting(
        FIXED_CAPACITY,
        functools.partial(integer, high=2**20),
        "The most merged next states. Once half are taken, the radius widens.",
        static=True,
    )

    def empty_sums(self, space: Space) -> Ridge:
        names = (field.name for field in dataclasses.fields(Storage))
        return ridge(space, **{name: getattr(self, name) for name in names})
