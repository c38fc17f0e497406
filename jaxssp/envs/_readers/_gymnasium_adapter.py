"""A problem as a Gymnasium environment. This module is imported only when it is used."""

import uuid
from typing import Any

import gymnasium
import jax
import numpy as np

from jaxssp._core._arguments import is_typed_key
from jaxssp._core._identity import has_own_code
from jaxssp._core._tracing import tracing_as
from jaxssp._core._whole_numbers import changed_by_cast
from jaxssp.envs._base import Env
from jaxssp.envs._finite import FiniteEnv

_reset = jax.jit(lambda env, seed: env.reset(jax.random.key(seed)))
_step = jax.jit(lambda env, seed, state, action: env.step(jax.random.key(seed), state, action))
_mask = jax.jit(lambda env, state: env.action_mask(state))


class Adapter(gymnasium.Env):
    """The Gymnasium environment that `to_gymnasium` returns."""

    def __init__(self, problem: Env, dtype: Any = None) -> None:
        if not isinstance(problem, Env) or problem.batch_shape:
            raise TypeError("to_gymnasium needs one problem from jaxssp.envs")
        self.problem = problem
        self._code = uuid.uuid4() if has_own_code(problem) else None
        self.action_space = gymnasium.spaces.Discrete(problem.num_actions)
        self._penalty = max(problem.constants().get("cost_scale", 1.0), 1.0)
        self._state: Any = None
        if isinstance(problem, FiniteEnv):
            self.observation_space = gymnasium.spaces.Discrete(problem.num_states + 1)
        else:
            self.observation_space = _box_for(self._call(_reset, 0), dtype)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._call(_reset, self._seed())
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        if not self.action_space.contains(action):
            raise ValueError(f"the action must be in {self.action_space}, not {action!r}")
        cost, at_goal = self._penalty, False
        if self._info()["action_mask"][action]:
            self._state, cost, at_goal = self._call(_step, self._seed(), self._state, int(action))
        return self._observation(), -float(cost), bool(at_goal), False, self._info()

    def _call(self, function: Any, *arguments: Any) -> Any:
        with tracing_as(self._code):
            return function(self.problem, *arguments)

    def _seed(self) -> np.uint32:
        return np.uint32(self.np_random.integers(2**32))

    def _observation(self) -> Any:
        if isinstance(self.problem, FiniteEnv):
            return int(self._state)
        return _vector(self._state, self.observation_space.dtype)

    def _info(self) -> dict[str, Any]:
        return {"action_mask": np.array(self._call(_mask, self._state), np.int8)}


def _numbers(state: Any) -> list[np.ndarray]:
    """The parts of a state, flattened, without its PRNG keys."""
    return [np.ravel(np.asarray(part)) for part in jax.tree.leaves(state) if not is_typed_key(part)]


def _box_for(state: Any, dtype: Any) -> gymnasium.spaces.Box:
    """The space of observations like `state`. By default it is float32, if that holds `state`."""
    parts = _numbers(state)
    if dtype is None:
        fits = all(changed_by_cast(part, np.float32) is None for part in parts)
        dtype = np.float32 if fits else np.float64
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    limit = float(np.finfo(np.float32).max)
    return gymnasium.spaces.Box(-limit, limit, (sum(map(len, parts)),), dtype)


def _vector(state: Any, dtype: Any) -> np.ndarray:
    """The numbers of a state as one vector. An integer that `dtype` would change is refused."""
    parts = _numbers(state)
    for part in parts:
        if (number := changed_by_cast(part, dtype)) is not None:
            wider = "pass dtype='float64' to to_gymnasium, or " if dtype == np.float32 else ""
            raise ValueError(
                f"the state holds the whole number {number}, which a {dtype} observation would "
                f"change: {wider}split it into smaller numbers"
            )
    return np.concatenate([np.empty(0), *parts], dtype=dtype)
