"""Checks of users' own problems and agents against the protocols."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxssp._core._arguments import integer
from jaxssp._core._status import Status, explain
from jaxssp._core._tree import in_default_float, take
from jaxssp._rollout._record import Record
from jaxssp._rollout._result import Result
from jaxssp._rollout._run import init, run
from jaxssp.agents import Agent, uniform
from jaxssp.agents._base import learner_in
from jaxssp.envs import Env


def check_env(env: Env, *, steps: int = 2000) -> None:
    """Play `env` at random, and raise AssertionError at the first breach of its contract.

    It checks that the problem is a pytree with a pure simulator of fixed shapes, that costs and
    features are finite, that costs and gaps are not negative, and that the goal absorbs for free.
    """
    steps, key = integer("steps", steps), jax.random.key(0)
    _require_pytree(env, Env)
    env = in_default_float(env)
    state = jax.eval_shape(lambda: init(env, uniform(), key).env_state)
    following, cost, at_goal = jax.eval_shape(env.step, key, state, jnp.int32(0))
    _require_alike("step's next state", following, "reset's state", state)
    _require(cost.shape == at_goal.shape == (), "step must return a scalar cost and at_goal")
    _require(at_goal.dtype == bool, f"at_goal must be a bool, not {at_goal.dtype}")
    expected = (env.num_actions, env.dim), (env.num_actions,)
    found = tuple(jax.eval_shape(f, state).shape for f in (env.features, env.action_mask))
    _require(
        found == expected, f"features and action_mask must have shapes {expected}, not {found}"
    )

    result = _walk(env, uniform(), steps)
    _require_ran(int(result.status))
    path: Any = result.trajectory
    _require((path.cost >= 0).all(), f"costs must be at least 0, but one is {path.cost.min()}")
    finite = jax.lax.map(lambda s: jnp.isfinite(env.features(s)).all(), path.state)
    _require(finite.all(), f"the features of {take(path.state, finite.argmin())} are not finite")
    if env.reference is not None:
        gap = env.reference.gap
        gaps = jax.vmap(lambda s, a: gap(env.space, s, a))(path.state, path.action)
        _require(gaps.min() >= -1e-5, f"the reference gives a negative gap, {gaps.min()}")

    here, action = take(path.state, 0), path.action[0]
    first, second = (env.step(key, here, action) for _ in range(2))
    _require(_equal(first, second), "step must be pure: draw from its key alone")
    if path.at_goal.any():
        goal = take(path.next_state, path.at_goal.argmax())
        _, cost, at_goal = env.step(key, goal, action)
        _require(at_goal and cost == 0, "a step from the goal must stay there, at no cost")


def check_agent(agent: Agent, env: Env, *, steps: int = 500) -> None:
    """Run `agent` on `env`, and raise AssertionError at the first breach of its contract.

    It checks that the agent is a pytree whose memory keeps its shapes and types, that it takes
    available actions and stays finite, and that padding is skipped if the agent says that it is.
    """
    steps, key = integer("steps", steps), jax.random.key(0)
    _require_pytree(agent, Agent)
    env, agent = in_default_float((env, agent))
    space, start = env.space, init(env, agent, key)
    agent, memory, state = learner_in(space, agent), start.agent_state, start.env_state
    _require_alike(
        "plan's memory", jax.eval_shape(agent.plan, space, memory, key, state), "init's", memory
    )
    action = jax.eval_shape(agent.act, space, memory, key, state)
    is_index = action.shape == () and jnp.issubdtype(action.dtype, jnp.integer)
    _require(is_index, f"act must return one integer, not {action.dtype}{list(action.shape)}")
    walk = _walk(env, uniform(), steps).trajectory
    observed = jax.eval_shape(agent.observe, space, memory, take(walk, 0))
    _require_alike("observe's result", observed, "(init's memory, a bool)", (memory, jnp.bool_(0)))

    result = _walk(env, agent, steps)
    _require_ran(int(result.status))
    memory = result.agent_state
    has_nan = any(
        jnp.isnan(leaf).any() for leaf in jax.tree.leaves(memory) if leaf.dtype.kind == "f"
    )
    _require(not has_nan, "the memory holds a NaN")
    if agent.skips_padding:
        observe = jax.jit(agent.observe)
        for index in range(min(steps, 50)):
            padding: Any = dataclasses.replace(take(walk, index), valid=jnp.bool_(False))  # type: ignore[type-var]
            _require(
                _equal(observe(space, memory, padding)[0], memory),
                "skips_padding is set, but observe changes the memory on a step that is not valid",
            )


def _walk(env: Env, agent: Agent, steps: int) -> Result:
    with jax.debug_nans(False):  # The step limit cuts it short, so its curves are NaN.
        return run(env, agent, jax.random.key(0), steps, max_steps=steps, record=Record(1, steps))


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _require_pytree(value: Any, protocol: type) -> None:
    name = type(value).__name__
    _require(isinstance(value, protocol), f"{name} must be a subclass of {protocol.__name__}")
    leaves = jax.tree.leaves(value)
    _require(
        all(isinstance(leaf, jax.Array | np.ndarray | np.number | int | float) for leaf in leaves),
        f"{name} must be a pytree of numbers: decorate it with jax.tree_util.register_dataclass, "
        "and mark its other fields as static",
    )


def _require_alike(name: str, tree: Any, other_name: str, other: Any) -> None:
    found, expected = (
        jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", t) for t in (tree, other)
    )
    same = jax.tree.flatten(found) == jax.tree.flatten(expected)
    _require(same, f"{name} must be like {other_name}, {expected}, but is {found}")


def _require_ran(code: int) -> None:
    _require(code in (Status.COMPLETE, Status.STEP_LIMIT), f"a run ended with {explain(code)}")


def _equal(left: Any, right: Any) -> bool:
    return jax.tree.all(jax.tree.map(lambda a, b: bool((a == b).all()), left, right))
