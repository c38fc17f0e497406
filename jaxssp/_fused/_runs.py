"""The agents whose whole run is one call of the kernel, on a small table of features."""

import dataclasses
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp import envs
from jaxssp._core._linalg import diagonal_blocks
from jaxssp._core._tree import in_default_float
from jaxssp._fused._kernel import Kernel, KernelAgent, Sizes, only_looks_up, rooted, unrooted
from jaxssp._rollout._loop import Job, Progress, Stream
from jaxssp.agents import Agent
from jaxssp.agents._least_squares._agent import LeastSquares
from jaxssp.agents._lsvi_adaptive import LsviAdaptive
from jaxssp.agents._lsvi_ucb import LsviUcb
from jaxssp.agents._reduction import FiniteHorizon
from jaxssp.envs._finite import FiniteEnv

MAX_DIM = {"cpu": 64, "gpu": 32}
"""The largest d, since each thread keeps a few d × d matrices on its stack."""

FASTER_UP_TO = {"cpu": 2**19, "gpu": 2**15}
"""The largest S·A·d at which the kernel beats JAX, which works on many states at once."""

STORAGE = "slots", "buffer_size", "merge_radius", "max_anchors"
"""The settings of the regression's form, which do nothing where it is a table of next states."""

_MATRICES = re.compile(r"\.(gram\.\w+|root|whiten)$")


class WholeRuns(KernelAgent):
    source = "runs"
    handlers = ("advance_tile",)

    def obstacle(self, job: Job, platform: str) -> str | None:
        env = job.env
        if not isinstance(env, FiniteEnv) or not only_looks_up(job):
            return "it needs a finite problem without cost noise, which is a JAX function"
        if env.space.structure.kind == "one-hot":
            return "it needs a table of features, and this problem's are one-hot"
        if env.num_states > job.agent.settings()["buffer_size"]:
            return f"it needs buffer_size to be at least the {env.num_states:,} states"
        if env.dim > MAX_DIM[platform]:
            return f"it takes d ≤ {MAX_DIM[platform]} on this device, not {env.dim}"
        return None

    def is_faster(self, job: Job, platform: str) -> bool:
        return job.env.space.planning_size <= FASTER_UP_TO[platform]

    def sizes(self, job: Job, own_problems: bool) -> Sizes:
        env: Any = job.env
        shape = {"STATES": env.num_states, "ACTIONS": env.num_actions, "DIM": env.dim}
        return shape | {"OWN_PROBLEMS": int(own_problems)}

    def example(self, sizes: Sizes, seeds: int) -> tuple[envs.Env, dict[str, Any]]:
        shape = sizes["STATES"], sizes["ACTIONS"], sizes["DIM"]
        env = envs.random_linear(0, *shape)
        if sizes["OWN_PROBLEMS"]:
            pair = envs.stack([env, envs.random_linear(1, *shape)])
            env = jax.tree.map(lambda leaf: leaf[np.arange(seeds) % 2], pair)
        return env, {"buffer_size": sizes["STATES"]}

    def advance(
        self, kernel: Kernel, job: Job, streams: Array, progress: Progress, seconds: Array
    ) -> Progress:
        seeds, env = len(streams), job.env
        assert isinstance(env, FiniteEnv)
        space = dataclasses.replace(env.space, table=env.space.table)  # Features of pairs, in full.
        problem = dataclasses.replace(job, env=dataclasses.replace(env, space=space, _exact=None))
        read = rooted("job", in_default_float(problem)) | self.settings(job, seeds)
        read |= {f"{stream.name.lower()}_keys": streams[:, stream] for stream in Stream}
        changed = rooted("progress", progress)
        in_blocks = [path for path, x in changed.items() if _MATRICES.search(path) and x.ndim == 4]
        changed |= {path: _whole(changed[path]) for path in in_blocks}
        size = kernel.library.workspace_bytes(seeds, self.extent(progress.state.agent_state))
        changed["workspace"] = jax.lax.empty((size,), np.uint8)
        changed = kernel.call("advance_tile", changed, read | {"seconds": seconds})
        changed |= {path: diagonal_blocks(changed[path], env.num_actions) for path in in_blocks}
        return unrooted("progress", progress, changed)


def _whole(blocks: Array) -> Array:
    """[seeds, d, d] The block-diagonal matrices of `blocks`. The kernel takes only whole ones."""
    return jax.vmap(lambda each: jax.scipy.linalg.block_diag(*each))(blocks)


class LsviUcbRuns(WholeRuns):
    name, header = "lsvi-ucb", "lsvi_ucb"
    classes = FiniteHorizon, LsviUcb
    numbers = (
        *("b_star", "bonus_scale", "regularizer", "clip_factor", "theory_constant", "delta"),
        *("horizon", "max_horizon", "terminal_cost", *STORAGE),
    )
    words = {  # noqa: RUF012
        "confidence": ("practical", "theory"),
        "replan": ("interval", "doubling"),
        "planner": ("recursion", "fixed-point"),
    }

    def prepared(self, agent: FiniteHorizon, space: envs.Space) -> FiniteHorizon:
        return dataclasses.replace(agent, horizon=agent.horizon.astype(jnp.int32))

    def extent(self, memory: Any) -> int:
        return memory.learner.layers.table.shape[1]


class LeastSquaresRuns(WholeRuns):
    name, header = "lsvi-adaptive", "lsvi_adaptive"
    classes = (LsviAdaptive,)
    numbers = "bonus_scale", "noise_factor", "range_factor", "regularizer", "replan_after", *STORAGE
    words = {  # noqa: RUF012
        "exploration": ("bonus", "thompson"),
        "planner": ("auto", "newton", "backups"),
    }

    def serves(self, agent: Agent, space: envs.Space) -> bool:
        return super().serves(agent, space) and isinstance(agent.for_space(space), LeastSquares)

    def prepared(self, agent: LsviAdaptive, space: envs.Space) -> LeastSquares:
        chosen = agent.for_space(space)
        assert isinstance(chosen, LeastSquares)
        threshold: Any = jnp.full_like(chosen.bonus_scale, chosen.threshold(space.dim))
        return dataclasses.replace(chosen, replan_after=threshold)

    def extent(self, memory: Any) -> int:
        return 1
