"""What a fixed policy costs: exactly on a finite problem, and by rollouts on any."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxssp._core._arguments import integer, require_concrete, require_key
from jaxssp._core._numerics import fold
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._statistics import estimate
from jaxssp._core._status import Status, explain
from jaxssp._core._tracing import tracing_as
from jaxssp._core._tree import in_default_float, pytree
from jaxssp._rollout import _loop
from jaxssp._rollout._loop import Job
from jaxssp._rollout._own_code import with_own_code
from jaxssp._rollout._run import make_job, require_single
from jaxssp.agents import Agent, Frozen
from jaxssp.agents._references import Memoryless
from jaxssp.envs import Env, FiniteEnv
from jaxssp.envs._goals._finite import FiniteGoalEnv
from jaxssp.envs._values import _solved

MAX_EPISODES = 2**24
_AT_ONCE = 1024


def evaluate(env: Env, policy: Any, *, max_steps: int | None = None) -> np.ndarray:
    """[S] float64: the expected cost of an episode from each state, under a stationary policy.

    The value is infinite in states from which the policy may never reach the goal. It is NaN where
    the goal is sure but float64 cannot give the value: where the value overflows, or the state can
    lead to one that takes over 10²⁵⁰ steps. So it is, too, where a state can lead to one of very
    many separate traps of over 10¹³ steps: more than 1,024, or than 2²⁵ / S.

    Args:
        env: A finite problem. For any other, use `rollouts`. With many goals, the result and a
            policy's arrays have a first axis for `env.goals`.
        policy: A frozen agent, or [S] actions, or [S, A] probabilities.
        max_steps: Cut each episode off after this many steps, as `rollouts` does, and give the
            mean of what it has paid. As there, it pays nothing more in a state without actions.
            Any cap will do up to 2,048 states, and on more if the moves are certain or the costs
            soon settle. Otherwise, ValueError is raised if the cap times the policy's transitions
            passes about 2³⁴.

    >>> from jaxssp import envs
    >>> coin = envs.from_arrays([[[0.5, 0.5]]], [[1.0]])
    >>> evaluate(coin, [0]).tolist(), evaluate(coin, [0], max_steps=3).tolist()
    ([2.0], [1.75])
    """
    if isinstance(env, Env) and not isinstance(env, FiniteEnv | FiniteGoalEnv):
        raise TypeError(
            f"jaxssp.evaluate needs a finite problem, not {type(env).__name__}: use jaxssp.rollouts"
        )
    if isinstance(policy, Agent) and isinstance(env, Env) and not env.batch_shape:
        require_concrete("jaxssp.evaluate", policy)
        _require_fixed(policy)
        policy = _table_of(policy, env)
    return _solved.evaluate(env, policy, max_steps)


def _require_fixed(policy: Any) -> None:
    if not isinstance(policy, Frozen | Memoryless):
        raise TypeError(
            "the policy must be an agent that does not learn, as from agent.frozen(env.space, "
            f"result.agent_state), not {type(policy).__name__}"
        )


def _table_of(policy: Agent, env: Any) -> np.ndarray:
    """A fixed policy's choice in each state of a finite problem; with many goals, for each."""
    states, shape = jnp.arange(env.num_states), [env.num_states]
    if isinstance(env, FiniteGoalEnv):
        states = jax.tree.map(jnp.ravel, jax.vmap(env.space.states_with)(jnp.asarray(env.goals)))
        shape = [len(env.goals), *shape]
    if isinstance(policy, Frozen):
        policy.init(env.space)
        if not jax.vmap(functools.partial(policy._policy.is_finite, env.space))(states).all():
            raise ValueError("this policy's Q-values are NaN: freeze a seed that did not fail")
    table = np.asarray(policy.policy(env.space, None, states))
    return table.reshape(*shape, *table.shape[1:])


@pytree
class Rollouts:
    """Episodes of one policy. One that did not reach the goal has only what it paid until then."""

    costs: Array  # [episodes]
    lengths: Array  # [episodes] int32
    status: Array  # [episodes] A `Status` code: 0 at the goal, and `STEP_LIMIT` if it was cut off.

    @property
    def reached(self) -> Array:
        """[episodes] Whether it reached the goal."""
        return self.status == 0

    @property
    def success_rate(self) -> Array:
        """[] The share of the episodes that reached the goal."""
        return self.reached.mean(axis=-1, dtype=self.costs.dtype)

    @property
    def mean_cost(self) -> Array:
        """[] NaN unless all episodes reached the goal, as the others' costs are not known."""
        mean = fold(jnp.add, self.costs, axis=-1) / self.costs.shape[-1]
        return jnp.where(self.reached.all(axis=-1), mean, jnp.nan)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """Student's interval for `mean_cost`, or NaN where that is. It runs on the host."""
        require_concrete("Rollouts.interval", self)
        costs = np.where(self.reached, self.costs, np.nan)
        mean = estimate(np.moveaxis(costs, -1, 0), level)
        return mean.low[()], mean.high[()]

    def __repr__(self) -> str:
        is_known = isinstance(self.status, jax.Array | np.ndarray)
        if not is_known or isinstance(self.status, jax.core.Tracer) or self.status.ndim != 1:
            return f"Rollouts(status={self.status!r})"
        costs, lengths, status = map(np.asarray, (self.costs, self.lengths, self.status))
        reached = status == 0
        lines = [f"{reached.sum():,} of {len(status):,} episodes reached the goal"]
        for code in np.unique(status[~reached]):
            cause = f"stopped with {explain(int(code))}"
            if code == Status.STEP_LIMIT:
                cause = f"cut off after {lengths.max():,} steps"
            lines.append(f"  {np.sum(status == code):,} {cause}")
        if not reached.all():
            lines.append(
                f"  The mean cost is unknown. With what those paid, it is {costs.mean():.6g}"
            )
        if reached.any():
            of = "" if reached.all() else " of those that reached it"
            lines.append(f"  mean cost{of}: {estimate(costs[reached])}")
            lines.append(f"  mean length{of}: {estimate(lengths[reached])}")
        return "\n".join(lines)


def rollouts(
    env: Env, policy: Agent, key: Array, num_episodes: int = 1000, *, max_steps: Any = 10_000
) -> Rollouts:
    """Play independent episodes of a policy that does not learn, on any problem.

    The function is pure: jit and vmap it, with `num_episodes` static. Under one key, two policies
    meet the same starts and the same draws.

    Args:
        env: The problem.
        policy: A frozen agent, or `uniform` or `optimal`.
        key: Episode i uses `fold_in(key, i)`.
        num_episodes: How many, up to 2²⁴.
        max_steps: An episode is cut off after this many steps.

    >>> from jaxssp import agents, envs
    >>> env = envs.gridworld("S.G", slip=0)
    >>> rollouts(env, agents.make("optimal", env), jax.random.key(0), 10)
    10 of 10 episodes reached the goal
      mean cost: 2 ± 0
      mean length: 2 ± 0
    """
    _require_fixed(policy)
    if isinstance(num_episodes, jax.core.Tracer):
        raise TypeError("num_episodes sets the shape of the result, so it must be static under jit")
    count = integer("num_episodes", num_episodes, high=MAX_EPISODES)
    require_key("key", key, "For many, use jax.vmap.")
    job, _ = make_job(env, policy, 1, max_steps, 1, None)
    # With a reference, an episode would stop at the first action that only risks a dead end.
    job = dataclasses.replace(job, reference=None)
    require_single(env, policy, "Use jax.vmap to play a stack.")
    return _play(with_own_code(job), key, count)


@functools.partial(jax.jit, static_argnames="count")
@usual_promotion
def _play(job: Job, key: Array, count: int) -> Rollouts:
    job = in_default_float(job)

    def episode(number: Array) -> Rollouts:
        streams = _loop.streams_of(jax.random.fold_in(key, number))
        progress = _loop.begin(job, _loop.first_state(job.env, job.agent, streams), 0)
        # A spare episode starts at its end.
        progress = dataclasses.replace(progress, recorded=jnp.int32(number >= count))
        progress, _ = _loop.advance(job, streams, progress)
        state = progress.state
        return Rollouts(state.totals.value[0], state.steps, _loop.final_status(job, progress))

    width = min(count, _AT_ONCE)
    numbers = jnp.arange(count + -count % width, dtype=jnp.int32).reshape(-1, width)
    with tracing_as(job.code):
        played = lax.map(jax.vmap(episode), numbers)
    return jax.tree.map(lambda x: x.ravel()[:count], played)
