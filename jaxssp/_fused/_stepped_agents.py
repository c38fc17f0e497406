"""The agents that the kernel runs a step at a time, on any problem."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxssp import envs
from jaxssp._fused._kernel import Sizes
from jaxssp._fused._runs import LeastSquaresRuns
from jaxssp._fused._steps import Sight, SingleSteps
from jaxssp._rollout._loop import Job
from jaxssp.agents import Agent
from jaxssp.agents._horizon_free._agent import HorizonFree
from jaxssp.agents._horizon_free._optimistic_search import Actions
from jaxssp.agents._lsvi_adaptive import LsviAdaptive
from jaxssp.agents._replay._agent import Replay
from jaxssp.agents.blocks import Counts, SparseWeights
from jaxssp.envs._spaces import ActiveFeatures, FiniteSpace, Space, State

MAX_ACTIONS, MAX_ACTIVE = 24, 64
"""Of replay, since a seed's stretch must fit in a GPU's shared memory."""

MAX_SEARCH = {"DIM": 32, "ACTIONS": 256, "PAIRS": 256}
"""Of horizon-free, since its search keeps vectors for each of these on the stack."""

SHARING_A_CALL = 64
"""The seeds of a tile on a CPU, where a step is so quick that calling the kernel would show."""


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

    def is_faster(self, job: Job, platform: str) -> bool:
        return True  # Replay makes no plans.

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
            values = jnp.asarray(rng.random(() if sizes["BINARY"] else indices.shape))
            table = ActiveFeatures(indices, values, 4 * active)
            env = dataclasses.replace(env, space=dataclasses.replace(env.space, table=table))
        return env, {"planner": "replay", "buffer_size": 64}

    def extent(self, memory: Any) -> int:
        return memory.model.tallies.shape[1]

    def sight(self, agent: Agent, space: Space, state: State) -> Sight:
        return Sight(SparseWeights.read(space, state), space.action_mask(state))


class TableSteps(SingleSteps):
    name, header = "lsvi-adaptive", "tables"
    classes = (LsviAdaptive,)
    numbers = LeastSquaresRuns.numbers
    words = {"exploration": ("bonus",), "planner": ("auto", "backups")}  # noqa: RUF012

    def serves(self, agent: Agent, space: Space) -> bool:
        return LeastSquaresRuns().serves(agent, space) and space.structure.kind == "one-hot"

    def obstacle(self, job: Job, platform: str) -> str | None:
        return None

    def cpu_lanes(self, job: Job) -> int:
        return SHARING_A_CALL

    def sizes(self, job: Job, own_problems: bool) -> Sizes:
        return {"ACTIONS": job.env.num_actions}

    def example(self, sizes: Sizes, seeds: int) -> tuple[envs.Env, dict[str, Any]]:
        return envs.random_mdp(0, 8, sizes["ACTIONS"]), {}

    def prepared(self, agent: LsviAdaptive, space: Space) -> Agent:
        return LeastSquaresRuns().prepared(agent, space)

    def extent(self, memory: Any) -> int:
        return memory.parameters.shape[1]

    def sight(self, agent: Agent, space: Space, state: State) -> Sight:
        return Sight(None, None, jnp.asarray(state, jnp.int32))

    def table(self, agent: Agent, space: FiniteSpace) -> Sight:
        return Sight(None, space.mask)


class HorizonFreeSteps(SingleSteps):
    name, header = "horizon-free", "horizon_free"
    classes = (HorizonFree,)
    numbers = (
        *("cost_scale", "bonus_scale", "search_steps", "resolution", "iota", "doubling_factor"),
        *("first_bound", "radius", "max_pairs", "patience", "epsilon_scale", "delta", "refresh"),
        *("cost_floor", "max_counts", "buffer_size"),
    )
    words = {  # noqa: RUF012
        "confidence": ("practical", "theory"),
        "replan": ("episode", "doubling"),
        "solver": ("gradient",),
    }

    def obstacle(self, job: Job, platform: str) -> str | None:
        sizes = self.sizes(job, False)
        if any(sizes[name] > most for name, most in MAX_SEARCH.items()):
            return "it needs d ≤ {DIM}, A ≤ {ACTIONS} and max_pairs ≤ {PAIRS}".format(**MAX_SEARCH)
        return None

    def cpu_lanes(self, job: Job) -> int:
        agent: Any = job.agent
        return SHARING_A_CALL if agent.keeps_counts(job.env.space) else 1

    def sizes(self, job: Job, own_problems: bool) -> Sizes:
        agent: Any = job.agent
        space = job.env.space
        return {
            "ACTIONS": space.num_actions,
            "DIM": space.dim,
            "PAIRS": agent.num_pairs(space),
            "COUNTS": int(agent.keeps_counts(space)),
        }

    def example(self, sizes: Sizes, seeds: int) -> tuple[envs.Env, dict[str, Any]]:
        env = envs.random_linear(0, sizes["PAIRS"], sizes["ACTIONS"], sizes["DIM"])
        history = {} if sizes["COUNTS"] else {"max_counts": 0, "buffer_size": 256}
        return env, {"max_pairs": sizes["PAIRS"], **history}

    def settings(self, job: Job, seeds: int) -> dict[str, Any]:
        fixed = {name: job.agent.settings()[name] for name in ("search_steps", "radius")}
        by_seed = {f"job.agent.{name}": jnp.full(seeds, x, float) for name, x in fixed.items()}
        return super().settings(job, seeds) | by_seed

    def extent(self, memory: Any) -> int:
        kept = memory.history
        return kept.visits.shape[-1] if isinstance(kept, Counts) else kept.steps.costs.shape[1]

    def sight(self, agent: HorizonFree, space: Space, state: State) -> Sight:
        actions = Actions.at(space, state)
        number = jnp.asarray(state, jnp.int32) if agent.keeps_counts(space) else None
        return Sight(actions.features, actions.available, number)

    def table(self, agent: HorizonFree, space: Space) -> Sight | None:
        if not agent.keeps_counts(space):
            return None
        states = jnp.arange(space.num_states, dtype=jnp.int32)
        return jax.vmap(lambda state: self.sight(agent, space, state))(states)
