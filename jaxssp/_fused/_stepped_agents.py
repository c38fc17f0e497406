"""The agents that the kernel runs a step at a time, on any problem."""

import dataclasses
from typing import Any

import numpy as np

from jaxssp import envs
from jaxssp._fused._kernel import Sizes
from jaxssp._fused._runs import LeastSquaresRuns
from jaxssp._fused._steps import Sight, SingleSteps
from jaxssp._rollout._loop import Job
from jaxssp.agents import Agent
from jaxssp.agents._lsvi_adaptive import LsviAdaptive
from jaxssp.agents._replay._agent import Replay
from jaxssp.agents.blocks import SparseWeights
from jaxssp.envs._spaces import ActiveFeatures, Space, State

MAX_ACTIONS, MAX_ACTIVE = 32, 64
"""Of replay, since a seed's stretch must fit in a GPU's shared memory."""


class ReplaySteps(SingleSteps):
    name, header = "lsvi-adaptive", "replay"
    classes = (LsviAdaptive,)
    numbers = LeastSquaresRuns.numbers
    words = {"exploration": ("bonus", "thompson"), "planner": ("auto", "replay")}  # noqa: RUF012

    def serves(self, agent: Agent, space: Space) -> bool:
        return super().serves(agent, space) and isinstance(agent.for_space(space), Replay)

    def obstacle(self, job: Job, platform: str) -> str | None:
        active = job.env.space.structure.active
        if active is None:
            return "it replays only on sparse features"
        if active > MAX_ACTIVE or job.env.num_actions > MAX_ACTIONS:
            return f"it replays with up to {MAX_ACTIVE} active features and {MAX_ACTIONS} actions"
        return None

    def sizes(self, job: Job, own_problems: bool) -> Sizes:
        structure: Any = job.env.space.structure
        return {
            "ACTIONS": job.env.num_actions,
            "ACTIVE": structure.active,
            "BINARY": int(structure.is_binary),
            "ESCAPES": int(structure.kind != "one-hot"),
        }

    def example(self, sizes: Sizes, seeds: int) -> tuple[envs.Env, dict[str, Any]]:
        states, active, rng = 8, sizes["ACTIVE"], np.random.default_rng(0)
        env = envs.random_mdp(0, states, sizes["ACTIONS"])
        if sizes["ESCAPES"]:
            indices: Any = rng.integers(0, 4 * active, (states, active), np.int32)
            values: Any = rng.random(() if sizes["BINARY"] else indices.shape)
            table = ActiveFeatures(indices, np.asarray(values), 4 * active)
            env = dataclasses.replace(env, space=dataclasses.replace(env.space, table=table))
        return env, {"planner": "replay", "buffer_size": 64}

    def extent(self, memory: Any) -> int:
        return memory.model.tallies.shape[1]

    def sight(self, agent: Agent, space: Space, state: State) -> Sight:
        return Sight(SparseWeights.read(space, state), space.action_mask(state))
