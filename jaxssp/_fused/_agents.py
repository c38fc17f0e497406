"""The agents that the kernel runs: a header for each, and the options that the header knows."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp

from jaxssp.agents import Agent
from jaxssp.agents._least_squares._agent import LeastSquares
from jaxssp.agents._lsvi_adaptive import LsviAdaptive
from jaxssp.agents._lsvi_ucb import LsviUcb
from jaxssp.agents._reduction import FiniteHorizon
from jaxssp.envs import Space

# The kernel keeps the regression as a table over the next states, where these settings do nothing.
_WITHOUT_EFFECT = ("name", "slots", "buffer_size", "merge_radius", "max_anchors")


@dataclasses.dataclass(frozen=True)
class KernelAgent:
    """An agent that the kernel implements. With any setting not listed here, it runs on JAX."""

    header: str  # In `kernel/`, without its ending.
    classes: tuple[type, ...]  # Of the agent and its parts, exactly: a subclass may act otherwise.
    numbers: tuple[str, ...]  # The settings that may have any value.
    words: Mapping[str, tuple[str, ...]]  # The other settings, and the values that each may have.
    prepared: Callable[[Any, Space], Any]  # Converts an agent of floats to what the header reads.
    layers: Callable[[Any], int]  # Reads a plan's number of layers from a tile's memory.

    def unknown_option(self, agent: Agent) -> str | None:
        for name, value in agent.settings().items():
            if name in self.words:
                if value not in self.words[name]:
                    return f"{name}={value!r}"
            elif name not in (*self.numbers, *_WITHOUT_EFFECT):
                return name
        return None


def _with_whole_horizon(agent: FiniteHorizon, space: Space) -> FiniteHorizon:
    return dataclasses.replace(agent, horizon=agent.horizon.astype(jnp.int32))


def _with_defaults_resolved(agent: LsviAdaptive, space: Space) -> LeastSquares:
    chosen = agent.for_space(space)
    assert isinstance(chosen, LeastSquares)
    threshold: Any = jnp.full_like(chosen.bonus_scale, chosen.threshold(space.dim))
    return dataclasses.replace(chosen, replan_after=threshold)


AGENTS = [
    KernelAgent(
        header="lsvi_ucb",
        classes=(FiniteHorizon, LsviUcb),
        numbers=(
            "b_star",
            "bonus_scale",
            "regularizer",
            "clip_factor",
            "theory_constant",
            "delta",
            "horizon",
            "max_horizon",
            "terminal_cost",
        ),
        words={
            "confidence": ("practical", "theory"),
            "replan": ("interval", "doubling"),
            "planner": ("recursion", "fixed-point"),
        },
        prepared=_with_whole_horizon,
        layers=lambda clock: clock.learner.layers.table.shape[1],
    ),
    KernelAgent(
        header="lsvi_adaptive",
        classes=(LsviAdaptive,),
        numbers=("bonus_scale", "noise_factor", "range_factor", "regularizer", "replan_after"),
        # At any d that the kernel takes, "auto" means "newton" or "backups", never "replay".
        words={"exploration": ("bonus", "thompson"), "planner": ("auto", "newton", "backups")},
        prepared=_with_defaults_resolved,
        layers=lambda memory: 1,
    ),
]


def entry_for(agent: Agent) -> KernelAgent | None:
    classes = tuple(type(part) for part in agent._parts())
    return next((entry for entry in AGENTS if entry.classes == classes), None)
