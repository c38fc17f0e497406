"""Ready probes for `Record(probe=...)`. Set their options with `functools.partial`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._identity import built_in
from jaxssp._core._promotion import usual_promotion
from jaxssp._rollout._evaluation import rollouts
from jaxssp.agents import Agent
from jaxssp.envs import Env, FiniteEnv
from jaxssp.envs._base import wander
from jaxssp.envs._functions import LinearReference
from jaxssp.envs._values import optimal_values, policy_values

__all__ = ["optimism", "policy_value"]

_ROUNDING = 64  # Times the precision, as a share of Q*: by so much, Q may pass it unnoticed.


@built_in
@usual_promotion
def policy_value(
    env: Env,
    agent: Agent,
    memory: Any,
    key: Array,
    *,
    num_episodes: int | None = None,
    max_steps: int = 2000,
    bonus: bool = False,
) -> Array:
    """[] The expected cost of an episode, if the agent were frozen now.

    It is infinite if the policy may miss the goal, or if a rollout does. So the least value of a
    run is never that of a policy that was cut off.

    Args:
        env: The problem.
        agent: The learner.
        memory: What it has learned.
        key: For the rollouts.
        num_episodes: The rollouts to average. By default the value is exact on a finite problem
            with one goal, as from `policy_values`, and the mean of 32 on any other.
        max_steps: Of a rollout.
        bonus: As for `Agent.frozen`.
    """
    policy = agent.frozen(env.space, memory, bonus=bonus)
    if isinstance(env, FiniteEnv) and num_episodes is None:
        return _at_start(env, policy_values(env, policy.policy(env.space, None)))
    count = 32 if num_episodes is None else num_episodes
    played = rollouts(env, policy, key, count, max_steps=max_steps)
    return jnp.where(played.reached.all(), played.costs.mean(), jnp.inf)


def _at_start(env: FiniteEnv, values: Array) -> Array:
    """The mean of `values` [S] over the start."""
    chances = jnp.diff(env._initial_cdf, prepend=0)
    return (chances * jnp.where(chances > 0, values[env._initial_states], 0)).sum()


@built_in
@usual_promotion
def optimism(env: Env, agent: Agent, memory: Any, key: Array) -> dict[str, Array]:
    """Whether the plan in force is optimistic, which is what the regret bounds rest on.

    It needs an agent with `q_values`, and a finite problem or `navigation`. There, 512 states of
    a random walk stand in for all, and the first of them for the start.

    Returns:
        "at_start", whether min Q ≤ V* in each state where an episode can start; "everywhere",
        whether Q ≤ Q* for all pairs; and "excess", the largest Q − Q*. Where the optimum cannot be
        found in the working precision, the first two are False and the last is NaN.
    """
    error = jnp.zeros(())
    if isinstance(env, FiniteEnv) and env.reference is not None:
        states = jnp.arange(env.num_states)
        best = optimal_values(env)[:, None] + env.reference.gaps
        can_start = jnp.diff(env._initial_cdf, prepend=0) > 0
        is_start = jnp.zeros(env.num_states, bool).at[env._initial_states].set(can_start)
    elif isinstance(env.reference, LinearReference):
        states, costs = wander(env)
        best = jax.vmap(lambda state: env.reference.q_values(env.space, state))(states)  # type: ignore[union-attr]
        is_start, error = jnp.arange(len(costs)) == 0, env.reference.error
    else:
        raise ValueError("the optimism probe needs Q*, which this problem does not know")
    q_values = jax.vmap(lambda state: agent.q_values(env.space, memory, state))(states)
    counts = ~jnp.isposinf(
        best
    )  # An action that is missing, or that may lead to a dead end, does not.
    slack = error + _ROUNDING * jnp.finfo(best.dtype).eps * jnp.where(counts, best, 0).max()
    excess = jnp.where(counts, q_values - best, -jnp.inf).max()
    is_below = q_values.min(axis=1) <= best.min(axis=1) + slack
    return {
        "at_start": (is_below | ~is_start).all(),
        "everywhere": excess <= slack,
        "excess": excess,
    }
