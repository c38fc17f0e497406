"""What the two wrappers share: they hold an agent, and their memory holds that agent's."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
from jax import Array

from jaxssp.agents._base import Agent, Memory, Transition
from jaxssp.agents.blocks import select
from jaxssp.envs._spaces import Space


class Wrapper(Agent):
    """Its memory is a dataclass whose field `inner` is the memory of `agent`."""

    agent: Agent

    sharing: ClassVar[str]  # What a result's settings call it.
    skips_padding: ClassVar[bool] = True

    @abc.abstractmethod
    def inner_space(self, space: Any) -> Space:
        """The space that `agent` is given."""

    def _shown(self, space: Space, inner: Memory, step: Transition) -> tuple[Memory, Array]:
        """What `agent.observe` gives, but padding leaves `inner` as it is for any agent."""
        after, wants_plan = self.agent.observe(self.inner_space(space), inner, step)
        return after if self.agent.skips_padding else select(step.valid, after, inner), wants_plan

    def work_size(self, space: Space) -> int:
        return self.agent.work_size(self.inner_space(space))

    def cpu_lanes(self, space: Space) -> int:
        return self.agent.cpu_lanes(self.inner_space(space))

    def status(self, memory: Memory) -> Array:
        return self.agent.status(memory.inner)

    def grow(self, memory: Memory) -> Memory:
        return dataclasses.replace(memory, inner=self.agent.grow(memory.inner))

    def diagnostics(self, memory: Memory) -> dict[str, Array]:
        return self.agent.diagnostics(memory.inner)


def map_parts(kind: Any, function: Callable[..., Any], memory: Memory, *others: Memory) -> Memory:
    """`memory`, with `function` applied to each part of that `kind`, and its like in `others`."""

    def one(part: Any, *like: Any) -> Any:
        return function(part, *like) if isinstance(part, kind) else part

    return jax.tree.map(one, memory, *others, is_leaf=lambda part: isinstance(part, kind))
