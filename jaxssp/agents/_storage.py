"""The settings by which the linear agents keep their history."""

import dataclasses
import functools
from typing import Any

from jaxssp._core._arguments import integer, positive
from jaxssp.agents._goals._by_goal import has_copies_for_goals
from jaxssp.agents._settings import optional, setting
from jaxssp.agents.blocks import Ridge, ridge
from jaxssp.envs._spaces import Space


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Storage:
    """How a linear agent keeps its history: the arguments of `blocks.ridge`."""

    slots: int | None = setting(optional(integer), static=True)
    buffer_size: int = setting(integer, static=True)
    merge_radius: float | None = setting(optional(positive))
    max_anchors: int = setting(functools.partial(integer, high=2**20), static=True)

    def serves_all_goals(self, space: Any) -> bool:
        """Whether `space` has listed goals, and one set of these sums can serve them all."""
        if not has_copies_for_goals(space):
            return False
        return space.base.structure.kind == "one-hot" or space.base.num_states <= self.buffer_size

    def empty_sums(self, space: Space) -> Ridge:
        names = (field.name for field in dataclasses.fields(Storage))
        return ridge(space, **{name: getattr(self, name) for name in names})
