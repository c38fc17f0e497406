"""The runs whose results are in `stored/version-*-states`. It uses the released interface alone."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxssp import agents, envs
from jaxssp.agents import blocks


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OnBlocks(agents.Agent):
    """A user's agent, whose own fields have the names that ours had."""

    def init(self, space):
        sums = blocks.ridge(space)
        fit = sums.blank_fit(space)
        return {"sums": sums, "root": fit, "offset": fit.constant(0.0)}

    def plan(self, space, memory, key, state):
        fit = memory["sums"].fit(space, 1.0)
        backup = memory["sums"].backup(space, fit, 1.0, 5.0)
        return memory | {"root": fit, "offset": backup.apply(memory["offset"])}

    def q_values(self, space, memory, state):
        fit = memory["root"]
        return fit.predict(space, memory["offset"], state) - fit.width(space, state)

    def act(self, space, memory, key, state):
        return self.q_values(space, memory, state).argmin()

    def observe(self, space, memory, step):
        return memory | {"sums": memory["sums"].add(space, step)}, step.at_goal


def cube(**options):
    """Three steps along a diagonal, on five tilings, whose third axis version 0.3 never shifted."""
    return envs.from_functions(
        features=envs.tile_features([0] * 3, [1] * 3, 2, tilings=5, **options),
        sample=lambda key, x, action: x + 0.3,
        cost=lambda x, action: 1.0 + action,
        is_goal=lambda x: x[0] > 0.8,
        reset=lambda key: jnp.zeros(3),
        num_actions=2,
    )


def copies():
    return envs.with_features(envs.detour(0), np.sin(np.arange(12.0)).reshape(6, 2))


def one_hot():
    return envs.with_features(envs.detour(0), None)


def line(features=None):
    return envs.from_functions(
        features=features or envs.radial_features(0, 1, 3),
        num_actions=2,
        sample=lambda key, x, a: x + jax.random.uniform(key, dtype=jnp.float32) * (0.1 + 0.4 * a),
        cost=lambda x, action: 0.5 + 0.5 * action,
        is_goal=lambda x: x >= 1,
        reset=lambda key: 0.0,
    )


def tiled_line():
    return line(envs.tile_features(0, 1, 8, tilings=4))


def tiled_chain():
    return envs.with_features(envs.chain(), envs.tile_coding(np.arange(envs.chain().num_states)))


UCB = {"b_star": 4.0, "horizon": 8}
ADAPTIVE = {"max_anchors": 32}
RUNS = {
    "ucb-copies": (copies, lambda: agents.lsvi_ucb(**UCB), "jax"),
    "ucb-copies-fused": (copies, lambda: agents.lsvi_ucb(**UCB), "fused"),
    "ucb-one-hot": (one_hot, lambda: agents.lsvi_ucb(**UCB), "jax"),
    "ucb-slots": (envs.chain, lambda: agents.lsvi_ucb(**UCB), "jax"),
    "ucb-buffer": (line, lambda: agents.lsvi_ucb(**UCB, buffer_size=256), "jax"),
    "oafp-merged": (line, lambda: agents.oafp(b_star=4.0, merge_radius=0.1, max_anchors=32), "jax"),
    "eb-ssp-slots": (envs.chain, lambda: agents.eb_ssp(b_star=4.0), "jax"),
    "horizon-free-samples": (line, lambda: agents.horizon_free(buffer_size=256), "jax"),
    "own-copies": (copies, OnBlocks, "jax"),
    "adaptive-one-hot": (one_hot, agents.lsvi_adaptive, "jax"),
    "adaptive-copies": (copies, agents.lsvi_adaptive, "fused"),
    "adaptive-merged": (line, lambda: agents.lsvi_adaptive(**ADAPTIVE), "jax"),
    "adaptive-tiles": (tiled_line, lambda: agents.lsvi_adaptive(**ADAPTIVE), "jax"),
    "adaptive-tile-coding": (tiled_chain, agents.lsvi_adaptive, "jax"),
}
SECOND_ADAPTIVE = {  # Those in `stored/version-3-states`.
    "sparse": (tiled_line, lambda: agents.lsvi_adaptive(buffer_size=64)),
    "dense": (line, lambda: agents.lsvi_adaptive(planner="replay", buffer_size=64)),
    "least-squares": (copies, agents.lsvi_adaptive),
}


def some_states(env):
    is_finite = isinstance(env, envs.FiniteEnv)
    return jnp.arange(env.num_states) if is_finite else jnp.linspace(0, 0.9, 6)
