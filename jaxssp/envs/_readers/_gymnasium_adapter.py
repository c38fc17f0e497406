"""A problem as a Gymnasium environment. This module is imported only when it is used."""

import uuid
from typing import Any

import gymnasium
import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxssp._core._identity import has_own_code
from jaxssp._core._tracing import tracing_as
from jaxssp.envs._base import Env
from jaxssp.envs._finite import FiniteEnv

_reset = jax.jit(lambda env, seed: env.reset(jax.random.key(seed)))
_step = jax.jit(lambda env, seed, state, action: env.step(jax.random.key(seed), state, action))
_mask = jax.jit(lambda env, state: env.action_mask(state))


class Adapter(gymnasium.Env):
    """See `to_gymnasium`."""

    def __init__(self, problem: Env) -> None:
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
            shape = ravel_pytree(self._call(_reset, 0))[0].shape
            limit = np.finfo(np.float32).max
            self.observation_space = gymnasium.spaces.Box(-limit, limit, shape, np.float32)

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
        return np.array(ravel_pytree(self._state)[0], np.float32)

    def _info(self) -> dict[str, Any]:
        return {"action_mask": np.array(self._call(_mask, self._state), np.int8)}
