"""The optimal values and a policy's values, as functions to jit, vmap and differentiate."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxssp._core._loops import replace_in_any_lane
from jaxssp._core._promotion import usual_promotion
from jaxssp.envs._base import Env
from jaxssp.envs._values._proof import is_optimal
from jaxssp.envs._values._search import optimal_policy, safe_start
from jaxssp.envs._values._tables import Tables, tables_of, toward_goal, until_same
from jaxssp.envs._values._totals import TracedChain, too_slow


@usual_promotion
def optimal_values(env: Env) -> Array:
    """[S] V* of a finite problem, as a function to `jit`, `vmap` and differentiate.

    Build the problem from traced arrays with `envs.unchecked`, which scales each row of transitions
    to sum to 1. The derivative is that of an optimal policy's value, so in the costs it is the
    expected number of visits. Where actions tie, it is that of one of them.

    V* is infinite where the goal is not sure. It is computed in the working precision, and checked
    against a lower bound on the value of every policy. It is NaN if that check leaves over 1% in
    doubt, or if rounding times T* passes 1%. `solve` is the exact answer, on the host. Above 2,048
    states the time grows with S · T*.

    >>> from jaxssp import envs
    >>> start = lambda cost: optimal_values(envs.unchecked([[[0.75, 0.25]]], cost))[0]
    >>> jax.grad(start)(jnp.ones((1, 1))).tolist()
    [[4.0]]
    """
    return _optimal_values(tables_of(env, "jaxssp.optimal_values"), env.reference)


@jax.jit
def _optimal_values(tables: Tables, reference: Any) -> Array:
    fixed = lax.stop_gradient(tables)
    if reference is None:
        safe, start = safe_start(fixed)
    else:  # The solved policy is proper, unless a cost has since been made infinite.
        safe = jnp.isfinite(reference.gaps) & fixed.mask
        start = reference.policy
        lost = ~safe[jnp.arange(len(start)), start] & jnp.isfinite(reference.gaps).any(axis=1)
        safe, start = replace_in_any_lane(lost.any(), lambda: safe_start(fixed), (safe, start))
    own = tables.only(optimal_policy(fixed, safe, start))
    proper = safe.any(axis=1)
    chain = TracedChain(own, jnp.ones_like(own.costs), proper)
    values = chain.totals(own.costs[:, 0])
    proved = is_optimal(fixed, safe, *lax.stop_gradient((values, chain.longest_time())))
    return _nan_unless_valid(values, proper, proved & ~jnp.isnan(fixed.costs).any())


@usual_promotion
def policy_values(env: Env, policy: Any) -> Array:
    """[S] The value of a stationary policy, as `optimal_values` gives V*.

    It can also be differentiated in `policy`, which is [S] actions or [S, A] probabilities. Each
    row is scaled to sum to 1 over the available actions.

    The value is infinite where the policy may never reach the goal. It is NaN in each state that
    can lead to one whose hitting time, times the rounding, passes 1%. The other states keep their
    values and derivatives. `evaluate` is the exact answer, on the host.
    """
    tables = tables_of(env, "jaxssp.policy_values")
    return _policy_values(tables, _probabilities(jnp.asarray(policy), *tables.costs.shape))


def _probabilities(policy: Array, states: int, actions: int) -> Array:
    if policy.shape == (states,) and jnp.issubdtype(policy.dtype, jnp.integer):
        policy = jax.nn.one_hot(policy, actions)
    if policy.shape != (states, actions):
        raise ValueError(
            f"policy must be [{states}] actions or [{states}, {actions}] probabilities, "
            f"not {policy.dtype}{list(policy.shape)}"
        )
    return policy.astype(float)


@jax.jit
def _policy_values(tables: Tables, policy: Array) -> Array:
    weights = jnp.where(tables.mask, policy, 0)
    sums = weights.sum(axis=1, keepdims=True)
    weights /= jnp.where(sums > 0, sums, 1)
    fixed, played = lax.stop_gradient(tables), weights != 0

    def spread(lost: Array) -> Array:
        return lost | (played & fixed.may_reach(lost, goal=False)).any(axis=1)

    proper = ~until_same(spread, toward_goal(fixed, played) < 0)
    slow = until_same(spread, too_slow(fixed, lax.stop_gradient(weights), proper)) & proper
    chain = TracedChain(tables, weights, proper & ~slow)
    values = chain.totals((weights * tables.costs).sum(axis=1))
    values = _nan_where(slow, values, tables.costs.sum() + tables.chances.sum() + policy.sum())
    return _nan_unless_valid(values, proper, jnp.isfinite(chain.longest_time()))


def _nan_where(unknown: Array, values: Array, inputs: Array) -> Array:
    """`values`, with NaN where `unknown`. Those have NaN derivatives in the scalar `inputs`.

    A factor of NaN would spoil the gradients of the other states too, since 0 × NaN is NaN. This
    linear map leaves a zero tangent or cotangent as it is.
    """

    def spoil(_: Any, x: Array) -> Array:
        return jnp.where(unknown & (x != 0), jnp.nan, x)

    marked = jnp.where(unknown, 1 + (inputs - lax.stop_gradient(inputs)), values)
    return lax.custom_linear_solve(lambda x: x, marked, spoil, symmetric=True)


def _nan_unless_valid(values: Array, proper: Array, is_valid: Array) -> Array:
    # Multiplying by NaN, unlike selecting it, makes the derivative NaN too.
    return jnp.where(proper, values * jnp.where(is_valid, 1, jnp.nan), jnp.inf)
