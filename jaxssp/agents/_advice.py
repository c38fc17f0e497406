"""What to tell a user whose agent does not suit the problem, before a run and during one."""

import warnings
from typing import Any

import jax
import numpy as np

from jaxssp._core._identity import has_own_code
from jaxssp.agents._base import Agent, Frozen, learner_in
from jaxssp.agents._goals._by_goal import ByGoal
from jaxssp.agents._goals._wrapper import Wrapper
from jaxssp.agents._levis import Levis
from jaxssp.agents._lsvi_adaptive import LsviAdaptive, lsvi_adaptive
from jaxssp.agents._neural._dqn import Dqn
from jaxssp.agents._neural._lsvi import LsviNeural
from jaxssp.agents._temporal_difference import TemporalDifference
from jaxssp.envs._base import Env, wander
from jaxssp.envs._features._structures import Sparse
from jaxssp.envs._goals._problem import GoalEnv
from jaxssp.envs._spaces import FiniteSpace, Space

_TOLERATED_RATIOS = 0.01, 10  # Of λ to the largest ‖φ‖².
_TOLERATED_SPREAD = 30  # Between the sizes of two features.


def warn_of_misfit(agent: Agent, env: Env) -> None:
    """Warn where a built-in linear agent's settings do not suit the features."""
    settings = agent.settings()
    is_linear = {"regularizer", "radius", "step_size"} & settings.keys()
    if not is_linear or has_own_code(agent) or isinstance(agent, Levis):
        return
    if isinstance(env, GoalEnv) and isinstance(learner_in(env.space, agent), ByGoal):
        env = env.base
    is_one_hot = env.space.structure.kind == "one-hot"
    if is_one_hot and env.bases is not None and not isinstance(agent, TemporalDifference):
        warnings.warn(
            f"{settings['name']} cannot use the bases of a linear mixture, and learns this one as "
            f"a table of {env.dim:,} pairs: levis is the agent for it",
            stacklevel=1,
        )
    rows = _some_features(env)
    for message in _of_scale(agent, rows), _of_unequal_sizes(rows), _of_unused(agent, env.space):
        if message:
            warnings.warn(message, stacklevel=1)


def _some_features(env: Env) -> np.ndarray:
    """[n, ·] Sample feature vectors: all of a finite problem's, or those on a short random walk.

    A sparse vector is given as its norm alone. Raises ValueError if an active index is out of
    range.
    """
    space = env.space
    structure = space.structure
    if isinstance(structure, Sparse):
        states = np.arange(space.num_states) if isinstance(space, FiniteSpace) else wander(env)[0]
        indices, values = map(np.asarray, jax.vmap(space.active)(states))
        if (is_outside := (indices < 0) | (indices >= structure.size)).any():
            raise ValueError(
                f"a state has the active feature {indices[is_outside][0]}, and they go from 0 to "
                f"{structure.size - 1:,}: raise the size, or look for a NaN in the state"
            )
        return np.linalg.norm(values, axis=1, keepdims=True)
    if structure.active is not None:
        return np.ones((1, 1))
    if not isinstance(space, FiniteSpace):
        return np.vstack(list(np.asarray(jax.vmap(space.compact)(wander(env)[0])).mT))
    table, mask = np.asarray(space.compact_table()).T, np.asarray(space.mask)
    return table[mask if table.shape[1] > 1 else mask.any(axis=1, keepdims=True)]


def _of_scale(agent: Agent, rows: np.ndarray) -> str | None:
    """A warning if the features' norm does not suit the agent's λ or radius, or else None."""
    settings = agent.settings()
    norm = float(np.sqrt(np.einsum("ni,ni->n", rows, rows, dtype=np.float64).max()))
    if norm == 0:
        return f"the features are all zero, so {settings['name']} can learn nothing"
    if isinstance(agent, LsviAdaptive | TemporalDifference):
        return None
    low, high = _TOLERATED_RATIOS
    if "radius" in settings and settings["radius"] * norm < 1:
        remedy = f"radius={3 / norm:.2g}"
    elif "regularizer" in settings and not low <= settings["regularizer"] / norm**2 <= high:
        remedy = f"regularizer={norm**2:.2g}"
    else:
        return None
    return (
        f"{settings['name']} expects features of norm about 1, and the largest here is "
        f"{norm:.2g}, which can ruin its regret: pass {remedy}, or use lsvi-adaptive"
    )


def _of_unequal_sizes(rows: np.ndarray) -> str | None:
    """A warning if one feature is far smaller than another, or else None.

    A local feature, such as a radial bump, also looks small if the sampled states are far from its
    centre. So a feature counts as small only if its nonzero values average over a quarter of its
    largest, and only if another feature exceeds 2.
    """
    sizes = np.abs(rows)
    largest = sizes.max(axis=0)
    is_steady = (largest > 0) & (sizes.sum(axis=0) > np.count_nonzero(sizes, axis=0) * largest / 4)
    if not is_steady.any():
        return None
    small, large = np.where(is_steady, largest, np.inf).argmin(), largest.argmax()
    if not largest[large] > max(_TOLERATED_SPREAD * largest[small], 2):
        return None
    return (
        f"feature {large} reaches {largest[large]:.3g} and feature {small} only "
        f"{largest[small]:.3g}, so the second is all but ignored, which can stall a run: divide "
        "each feature by its largest value, or use lsvi-neural, which does"
    )


def _of_unused(agent: Agent, space: Space) -> str | None:
    """A warning if lsvi-adaptive was given settings that replay ignores, or else None."""
    if not isinstance(agent, LsviAdaptive):
        return None
    used = agent.for_space(space).settings().keys() | {"planner"}
    own, defaults = agent.settings(), lsvi_adaptive().settings()
    changed = [n for n in own if n not in used and _differs(own[n], defaults[n])]
    if not changed:
        return None
    return (
        f"lsvi-adaptive learns these features by replay, which ignores {', '.join(changed)}: "
        "for least squares, pass planner='backups'"
    )


def _differs(value: Any, default: Any) -> bool:
    if isinstance(default, float) and value is not None:
        return not np.allclose(value, default, atol=0)
    return bool(np.any(value != default))


def for_stall(agent: Agent, space: Space) -> str | None:
    """Advice on why `agent` fails to reach the goal and what to try, or None if there is none."""
    if isinstance(learner := learner_in(space, agent), Wrapper):
        space = learner.inner_space(space)
    settings, is_one_hot = agent.settings(), space.structure.kind == "one-hot"
    if has_own_code(agent):
        return None
    if isinstance(agent, Frozen):
        return (
            "A frozen policy never leaves a loop: jaxssp.rollouts measures how often it enters one."
        )
    coarse = (
        "The features may be too coarse to tell a loop from progress: use more of them, of similar "
        "sizes. Up to three axes, try envs.tile_features(low, high, 8, tilings=8). Past that, "
        "tiles can be too many to explore: try envs.random_features. Check too that the goal can "
        "be reached."
    )
    if isinstance(agent, LsviNeural | Dqn):
        return (
            "It learns nothing until it has met the goal, and cannot tell apart states that look "
            "alike: check that the features show all that matters, or start with a smaller problem."
        )
    if isinstance(agent, TemporalDifference):
        free = "It stays in a loop that costs nothing: give each step a cost, or use lsvi-adaptive."
        return free if is_one_hot else f"{coarse} {free}"
    if isinstance(agent, LsviAdaptive):
        loops = "Its bonus can make a loop look free: try bonus_scale=0.1."
        return loops if is_one_hot else coarse
    if "bonus_scale" in settings:
        return (
            "A bonus above the cost of a step makes loops look free, so less exploration may mend "
            "it: try bonus_scale=0.01, or use lsvi-adaptive."
        )
    return None
