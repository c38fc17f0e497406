"""The agent protocol."""

import abc
import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import least_index
from jaxssp._core._stored import Stored
from jaxssp._core._tree import pytree
from jaxssp.agents._older import opened
from jaxssp.agents._rules import Rule, Table, Whole
from jaxssp.agents._settings import Configured
from jaxssp.envs._base import Env
from jaxssp.envs._spaces import FiniteSpace, Space, State

if TYPE_CHECKING:
    from jaxssp.agents._frozen import Frozen

Memory = Any
"""What an agent has learned and planned: any pytree of arrays, of fixed shapes."""


@pytree
class Transition:
    """One step, as an agent sees it."""

    state: State
    action: Array  # [] int32
    cost: Array  # []
    next_state: State
    at_goal: Array  # [] bool: the next state is the goal.
    upcoming: State  # Where the next action is taken: after the goal, the next episode's start.
    valid: Array  # [] bool: False for padding. See `Agent.skips_padding`.


class Agent(Configured, abc.ABC):
    """A learner, as a frozen dataclass pytree of settings with four pure methods.

    A run calls `init`, then `plan`, then `act` and `observe` in turn until `observe` asks for a
    new plan. Write the methods for one seed. Put heavy work in `plan`: seeds that run together
    wait for each other there, so that they plan at once.
    """

    skips_padding: ClassVar[bool] = False
    """Whether `observe` leaves the memory exactly as it is for a step that is not `valid`.

    Seeds that wait are fed such steps. By default the run discards their effect, at the price of
    copying whatever `observe` changes. An agent with large tables can do better itself.
    """

    max_cpu_lanes: ClassVar[int] = 64
    """The most seeds that `sweep` runs together on a CPU core, unless told otherwise."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in {"q_values", "policy"} & vars(cls).keys():
            setattr(cls, name, _taking_stored(getattr(cls, name)))

    @abc.abstractmethod
    def init(self, space: Space) -> Memory:
        """The memory before any step."""

    @abc.abstractmethod
    def plan(self, space: Space, memory: Memory, key: Array, state: State) -> Memory:
        """Update the policy. The next action will be taken in `state`."""

    @abc.abstractmethod
    def act(self, space: Space, memory: Memory, key: Array, state: State) -> Array:
        """Choose an available action."""

    @abc.abstractmethod
    def observe(self, space: Space, memory: Memory, step: Transition) -> tuple[Memory, Array]:
        """Record a step, and say whether to plan before the next one."""

    def status(self, memory: Memory) -> Array:
        """A `Status` code, or a number of your own from 100 up. Anything but zero stops the run."""
        return jnp.int32(0)

    def grow(self, memory: Memory) -> Memory:
        """The same memory with more room, after `Status.BUFFER_FULL`. `sweep` calls this itself."""
        return memory

    def diagnostics(self, memory: Memory) -> dict[str, Array]:
        """Numbers to report for each seed."""
        return {}

    def q_values(self, space: Space, memory: Memory, state: State) -> Array:
        """[A] The estimates of Q*(state, ·) on which the current plan acts, for agents with any.

        They include the bonus and are not clipped. Those of unavailable actions are infinite.
        Steps since that plan have no effect on them: `Driver.q_values` gives fresh ones.
        """
        raise NotImplementedError(f"{self.settings()['name']} keeps no Q-values")

    def policy(self, space: Space, memory: Memory, states: State = None) -> Array:
        """The action that a fresh plan on all the data would take first, in each of `states`.

        By default, those are all the states of a finite problem.
        """
        return self._after_plan(space, memory, states, self.act)

    def frozen(self, space: Space, memory: Memory, *, bonus: bool = False) -> "Frozen":
        """The policy of a fresh plan on one seed's `memory`, as an agent that learns no more.

        The function is pure, so it can be jitted and vmapped.

        Args:
            space: That of the problem on which the memory was learned.
            memory: Such as `result.take(0).agent_state`.
            bonus: By default the plan has `bonus_scale=0`, if the agent has that setting. True
                keeps the bonus, and so gives what `policy` does. That is larger, and goes on
                seeking what the agent knew little of.
        """
        from jaxssp.agents._frozen import freeze  # A frozen agent is an agent.

        return freeze(self, space, memory, bool(bonus))

    def _rule(self, space: Space, memory: Memory, bonus: bool) -> Rule:
        """What `frozen` keeps. `bonus` is False if the agent's `bonus_scale` has been set to 0."""
        if not isinstance(space, FiniteSpace):
            return Whole(self, memory)
        values = None
        with contextlib.suppress(NotImplementedError):
            values = self._fresh_q_values(space, memory, None)
        return Table(self.policy(space, memory), values)

    def _without_bonus(self) -> "Agent":
        """Not by `replace`, since an agent that learns may refuse a scale of 0."""
        scale = jax.tree_util.GetAttrKey("bonus_scale")
        return jax.tree.map_with_path(lambda path, x: 0 * x if scale in path else x, self)

    def _planned(self, space: Space, memory: Memory) -> Memory:
        """After a fresh plan, by an agent whose plans do not read the state."""
        return self.plan(space, memory, jax.random.key(0), None)

    def _fresh_q_values(self, space: Space, memory: Memory, states: State) -> Array:
        """[states, A] As `policy`, but the Q-values."""

        def read(space: Space, memory: Memory, key: Array, state: State) -> Array:
            return self.q_values(space, memory, state)

        return self._after_plan(space, memory, states, read)

    def _after_plan(
        self, space: Space, memory: Memory, states: State, read: Callable[..., Array]
    ) -> Array:
        states, key = listed(space, states), jax.random.key(0)
        memory = self._own(space, memory)
        # vmap does once what does not depend on the state. For most agents that is the plan.
        return jax.vmap(lambda s: read(space, self.plan(space, memory, key, s), key, s))(states)

    def _own(self, space: Space, memory: Memory) -> Memory:
        """A memory from a file or a sweep, as this agent's methods expect it."""
        if isinstance(memory, Stored):
            return opened(memory, self.init(space), space)
        return jax.tree.map(jnp.asarray, memory)

    def _work_size(self, space: Space) -> int:
        """Roughly how many numbers a plan or a step touches. It sizes a sweep's tiles."""
        return space.planning_size

    def _cpu_lanes(self, space: Space) -> int:
        return self.max_cpu_lanes

    def _require_suited(self, env: Env) -> None:
        """Refuse a problem other than the one that this agent was made for, if that matters."""

    def settings(self) -> dict[str, Any]:
        found = super().settings()
        return {"name": found.pop("name", type(self).__name__), **found}

    def __repr__(self) -> str:
        settings = self.settings()
        name = settings.pop("name")
        shown = {k: f"{v:.6g}" if isinstance(v, float) else repr(v) for k, v in settings.items()}
        return f"Agent({name!r}{''.join(f', {k}={v}' for k, v in shown.items())})"


def _taking_stored(method: Callable[..., Array]) -> Callable[..., Array]:
    """Let every agent's method read the memory of a loaded result."""

    @functools.wraps(method)
    def reading(agent: Agent, space: Space, memory: Memory, *rest: Any, **options: Any) -> Array:
        return method(agent, space, agent._own(space, memory), *rest, **options)

    return reading


def require_finite(space: Space, who: str) -> FiniteSpace:
    """Refuse a space whose states cannot be listed."""
    if not isinstance(space, FiniteSpace):
        raise TypeError(f"{who} needs a problem with finitely many states")
    return space


def listed(space: Space, states: State) -> State:
    """A batch of states: those given, or else all of them."""
    if states is None:
        return jnp.arange(require_finite(space, "Agent.policy without states").num_states)
    return states


def require_few_features(space: Space, who: str, limit: int) -> None:
    """Refuse a space whose Λ is too large to keep."""
    if space.dim <= limit:
        return
    remedy = "use fewer, or sarsa, or sparse ones, as from tile_features or sparse_features"
    if space.structure.active is not None:
        remedy = "use lsvi-adaptive with planner='auto', or sarsa, which read only the active ones"
    raise ValueError(
        f"{who} factors a matrix of the features, so here it needs d ≤ {limit:,}, and this problem "
        f"has {space.dim:,}: {remedy}"
    )


def uniform_action(draw: Array, mask: Array) -> Array:
    """One of the available actions, from a uniform float32 draw."""
    ranks = jnp.cumsum(mask)
    return jnp.sum(ranks <= jnp.floor(draw * ranks[-1].astype(jnp.float32)), dtype=jnp.int32)


def sometimes_random(key: Array, chance: Array, action: Array, mask: Array) -> Array:
    """`action`, or with that chance any available one."""
    whether, which = jax.random.uniform(key, (2,), jnp.float32)
    return jnp.where(whether < chance, uniform_action(which, mask), action)


def greedy_policy(agent: Agent, space: Space, memory: Memory, states: State) -> Array:
    """`Agent.policy`, without the random actions that `act` may take."""
    q_values = agent._fresh_q_values(space, memory, states)
    return jax.vmap(least_index)(q_values, jax.vmap(space.action_mask)(listed(space, states)))


def look_alike(first: Any, second: Any) -> Array:
    """[] Whether two states have the same features, to rounding, or the same active ones.

    It tells if a step starts where the last one ended. After a caller's time-out it does not.
    """
    if isinstance(first, tuple):
        return look_alike(first[0], second[0]) & look_alike(first[1], second[1])
    if jnp.issubdtype(first.dtype, jnp.integer):
        return (first == second).all()
    return jnp.abs(first - second).max() <= 1e-4 * jnp.abs(first).max()


def blank_row(space: Space, *batch: int) -> Any:
    """Zeros in the shape of `SparseWeights.read`, behind the axes `batch`."""
    shape = *batch, space.structure.active or 0
    indices = jnp.zeros(shape, jnp.int32)
    return indices if space.structure.is_binary else (indices, jnp.zeros(shape))
