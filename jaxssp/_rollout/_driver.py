"""An agent in the caller's own loop, for simulators that JAX cannot trace and for logged data."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxssp._core._arguments import root_seed
from jaxssp._core._identity import has_own_code
from jaxssp._core._releasing import release_if_crowded
from jaxssp._core._status import Status, explain
from jaxssp._core._tracing import keyed_by_code, trace, tracing_as
from jaxssp._core._tree import in_default_float, num_bytes, pytree, take
from jaxssp._rollout._driver_columns import length_of
from jaxssp._rollout._driver_steps import StepReader
from jaxssp._rollout._loop import Stream, stream_key, streams_of
from jaxssp.agents._base import Agent, Frozen, Memory, Transition, learner_in, listed
from jaxssp.agents._goals._by_goal import ByGoal
from jaxssp.envs._base import Env
from jaxssp.envs._spaces import Space, State


@pytree
class DriverState:
    """What changes as the agent learns."""

    memory: Memory
    wants_plan: Array  # [] bool
    plans: Array  # [] int32
    steps: Array  # [] int32


@keyed_by_code
@dataclasses.dataclass(frozen=True, eq=False)
class _Setup:
    """The part of a driver that never changes: the agent, the space and the random streams."""

    agent: Agent
    space: Space
    streams: Array
    code: Hashable | None = None  # The key of users' own classes: see `_own_code`.

    def planned(self, current: DriverState, state: State) -> DriverState:
        key = stream_key(self.streams, Stream.PLAN, current.plans)
        memory = self.agent.plan(self.space, current.memory, key, state)
        return DriverState(memory, jnp.bool_(False), current.plans + 1, current.steps)

    def status(self, current: DriverState) -> Array:
        return jnp.asarray(self.agent.status(current.memory), jnp.int32)


@jax.jit
def _plan(setup: _Setup, current: DriverState, state: State) -> tuple[DriverState, Array]:
    planned = setup.planned(current, state)
    return planned, setup.status(planned)


@jax.jit
def _act(setup: _Setup, current: DriverState, state: State) -> Array:
    key = stream_key(setup.streams, Stream.ACT, current.steps)
    return setup.agent.act(setup.space, current.memory, key, state)


@jax.jit
def _q_values(setup: _Setup, memory: Memory, states: State) -> Array:
    return setup.agent.fresh_q_values(setup.space, memory, states)


@functools.partial(jax.jit, donate_argnames="current")
def _observe(
    setup: _Setup, current: DriverState, steps: Transition, first: Array
) -> tuple[DriverState, Array, Array]:
    """Take in `steps` from `first` on, planning where a run would, until the agent has a status.

    Returns the new state, the first step that is left, and that status.
    """

    def goes_on(carry: tuple[DriverState, Array]) -> Array:
        current, index = carry
        return (index < len(steps.cost)) & (setup.status(current) == 0)

    def observe_one(carry: tuple[DriverState, Array]) -> tuple[DriverState, Array]:
        current, index = carry
        step = take(steps, index)
        # A loop of one pass or none, since a conditional would copy the memory.
        plan = functools.partial(setup.planned, state=step.state)
        current = lax.while_loop(lambda current: current.wants_plan, plan, current)
        memory, wants_plan = setup.agent.observe(setup.space, current.memory, step)
        wants_plan = jnp.asarray(wants_plan, bool)
        return DriverState(memory, wants_plan, current.plans, current.steps + 1), index + 1

    current, reached = lax.while_loop(goes_on, observe_one, (current, first))
    return current, reached, setup.status(current)


class Driver:
    """One agent that acts and observes with plain Python values, and plans when that is due.

    An agent learns of a step together with the state in which it acts next. After a goal or a
    time-out only the next call tells that, so the latest step waits for it. `policy`, `q_values`
    and `memory` take that step in on a copy, and change nothing.

    Args:
        agent: The learner.
        space: From `envs.make_space`, or a problem whose space to use.
        seed: The root of the agent's own draws, from 0 to 2³² − 1.
        memory: What it has learned already, such as one seed's `result.agent_state`.

    >>> from jaxssp import agents, envs
    >>> driver = Driver(agents.lsvi_adaptive(), envs.make_space(2, num_states=1))
    >>> driver.fit([0] * 40, [0, 1] * 20, [3.0, 1.0] * 20, [0] * 40, [True] * 40)
    >>> driver.act(0)
    1
    """

    def __init__(
        self, agent: Agent, space: Space | Env, *, seed: int = 0, memory: Memory = None
    ) -> None:
        example = None
        if isinstance(space, Env):
            example = jax.eval_shape(space.reset, jax.random.key(0))
            space = space.space
        if not isinstance(agent, Agent) or not isinstance(space, Space):
            raise TypeError("Driver needs an Agent, and then a problem or an envs.make_space(...)")
        release_if_crowded()
        root = jax.random.key(np.uint32(root_seed(seed)))
        streams, learner = streams_of(jax.random.fold_in(root, 0)), learner_in(space, agent)
        self._setup = jax.device_put(_Setup(*in_default_float((learner, space)), streams))
        agent, own = self._setup.agent, self._setup.space
        memory = agent.init(own) if memory is None else agent.opened(own, memory)
        self._current = _owned(DriverState(memory, jnp.bool_(True), jnp.int32(0), jnp.int32(0)))
        self._reader = StepReader(own, example)
        self._waiting: Transition | None = None  # [1] The latest step.
        self._keyed: dict[Hashable, _Setup] = {}

    @property
    def memory(self) -> Memory:
        """A copy of what the agent has learned, as for `Agent.policy`."""
        return _owned(self._latest_memory())

    def act(self, state: Any) -> int:
        """The action to take in `state`."""
        states = self._reader.states([state])
        self._release_waiting(upcoming=states)
        state = take(states, 0)
        memory = self._current.memory
        is_stale = isinstance(self._setup.agent, ByGoal) and state["goal"] != memory.goal
        if self._current.wants_plan or is_stale:
            planned, status = self._call(_plan, states, self._current, state)
            self._current = self._grow_or_raise(planned, int(status))
        return int(self._call(_act, states, self._current, state))

    def observe(self, state: Any, action: int, cost: float, next_state: Any, at_goal: bool) -> None:
        """Record a step. `at_goal` says that the episode has ended, which a time-out does not.

        At the goal, `next_state` may be None, unless the problem has many goals.
        """
        self.fit([state], [action], [cost], [next_state], [at_goal])

    def fit(self, states: Any, actions: Any, costs: Any, next_states: Any, at_goal: Any) -> None:
        """`observe` each of n logged steps. Each argument is a list, a tuple or an array of n.

        States with parts may also come as one state, each of whose parts has a first axis of n.
        """
        if length_of(costs) == 0:
            return
        steps = self._reader.steps(states, actions, costs, next_states, at_goal)
        self._release_waiting(upcoming=take(steps.state, slice(1)))
        if len(steps.cost) > 1:
            upcoming = take(steps.state, slice(1, None))
            self._learn(dataclasses.replace(take(steps, slice(-1)), upcoming=upcoming))
        self._waiting = take(steps, np.array([-1]))

    def q_values(self, state: Any) -> np.ndarray:
        """[A] Q(state, ·) of a fresh plan on every step so far, with the agent's bonus."""
        states = self._reader.states([state])
        return np.array(self._call(_q_values, states, self._latest_memory(), states))[0]

    def policy(self, states: Any = None) -> np.ndarray:
        """The actions of a fresh plan in a batch of states; by default, in all of them."""
        if states is not None:
            states = self._reader.states(states)
        setup, memory = self._setup, self._latest_memory()
        state = take(listed(setup.space, states), 0)
        codes = tuple(self._code_of(each, self._current, state) for each in (_plan, _act))
        with tracing_as(codes if any(codes) else None):
            return np.array(setup.agent.policy(setup.space, memory, states))

    def frozen(self) -> Frozen:
        """The policy to keep, from every step so far: see `Agent.frozen`."""
        return self._setup.agent.frozen(self._setup.space, self._latest_memory())

    def _call(self, function: Callable[..., Any], states: State, *arguments: Any) -> Any:
        """`function(setup, *arguments)`, on a batch of `states`.

        Before it may be compiled anew, the user's classes are traced for what they do now.
        """
        kind = function, *((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(states))
        if kind not in self._keyed:
            code = self._code_of(function, *arguments)
            self._keyed[kind] = dataclasses.replace(self._setup, code=code)
        setup = self._keyed[kind]
        if setup.code is None:
            return function(setup, *arguments)
        with tracing_as(setup.code):
            return function(setup, *arguments)

    def _code_of(self, function: Callable[..., Any], *arguments: Any) -> Hashable:
        setup = self._setup
        is_own = has_own_code((setup.agent, setup.space))
        return trace(function, setup, *arguments).key if is_own else None

    def _release_waiting(self, upcoming: State) -> None:
        step, self._waiting = self._waiting, None
        if step is not None:
            self._learn(dataclasses.replace(step, upcoming=upcoming))

    def _latest_memory(self) -> Memory:
        """A copy of the memory that has taken in the waiting step. The driver is unchanged."""
        if self._waiting is None:
            return self._current.memory
        step, trial = self._waiting, _owned(self._current)
        trial, _, status = self._call(_observe, step.state, trial, step, np.int32(0))
        return self._grow_or_raise(trial, int(status)).memory

    def _learn(self, steps: Transition) -> None:
        reached = 0
        while reached < len(steps.cost):
            # The call uses up the old state, so the new one is kept even if the agent has failed.
            self._current, done, status = self._call(
                _observe, steps.state, self._current, steps, np.int32(reached)
            )
            self._current = self._grow_or_raise(self._current, int(status))
            reached = int(done)

    def _grow_or_raise(self, current: DriverState, status: int) -> DriverState:
        """`current`, with more room if it is full. Raises RuntimeError on any other status."""
        if status == Status.BUFFER_FULL:
            memory = self._setup.agent.grow(current.memory)
            self._keyed.clear()
            if num_bytes(memory) > num_bytes(current.memory):
                return _owned(dataclasses.replace(current, memory=memory))
        if status:
            raise RuntimeError(f"the agent stopped with {explain(status)}")
        return current


def _owned(tree: Any) -> Any:
    """A copy whose buffers no one else holds, so that a step may write over them."""
    return jax.tree.map(lambda leaf: jnp.array(leaf, jax.typeof(leaf).dtype), tree)
