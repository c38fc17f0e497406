"""The agent protocol, and the agent that any other becomes once it is frozen."""

import abc
import contextlib
import functools
import json
import os
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._archive import user_path, write_arrays
from jaxssp._core._arguments import require_concrete
from jaxssp._core._numerics import inverse_cdf, least_index
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._status import Status, first_failure
from jaxssp._core._stored import Stored
from jaxssp._core._tree import in_default_float, num_bytes, pytree, static
from jaxssp.agents._goal_rule import GoalTable, tabulated
from jaxssp.agents._older import opened
from jaxssp.agents._origin import Origin
from jaxssp.agents._policy import Policy, compiled_unless_own
from jaxssp.agents._rules import FORMAT_VERSION, MemoryRule, Rule, TableRule
from jaxssp.agents._settings import Configured
from jaxssp.envs._base import Env
from jaxssp.envs._goals._spaces import GoalSpace, ListedGoals
from jaxssp.envs._spaces import FiniteSpace, Space, State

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


class AgentOrLearner(Configured):
    """The optional members that `Agent` and `Learner` both have, with their defaults."""

    skips_padding: ClassVar[bool] = False
    """Whether `observe` leaves the memory exactly as it is for a step that is not `valid`.

    A seed that waits for others to plan is fed such steps. By default the run discards their
    effect, which copies whatever `observe` changes. An agent with large tables saves that copy by
    ignoring these steps itself and setting this to True.
    """

    max_cpu_lanes: ClassVar[int] = 64
    """The most seeds that `sweep` runs together on a CPU core, unless told otherwise."""

    def status(self, memory: Memory) -> Array:
        """A `Status` code, or a number of your own from 100 up. Anything but zero stops the run."""
        return jnp.int32(0)

    def grow(self, memory: Memory) -> Memory:
        """The same memory with more room, after `Status.BUFFER_FULL`. `sweep` calls this itself."""
        return memory

    def diagnostics(self, memory: Memory) -> dict[str, Array]:
        """Numbers to report for each seed."""
        return {}


class Agent(AgentOrLearner, abc.ABC):
    """A learner, as a frozen dataclass pytree of settings with four pure methods.

    A run calls `init`, then `plan`, then `act` and `observe` in turn until `observe` asks for a
    new plan. Write the methods for one seed. Put heavy work in `plan`: seeds that run together
    wait for each other there, so that they plan at once.
    """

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

    def q_values(self, space: Space, memory: Memory, state: State) -> Array:
        """[A] The estimates of Q*(state, ·) on which the current plan acts, for agents with any.

        They include the bonus and are not clipped. Those of unavailable actions are infinite.
        They need not reflect the steps since that plan: `Driver.q_values` gives fresh ones.
        """
        raise NotImplementedError(f"{self.settings()['name']} keeps no Q-values")

    def policy(self, space: Space, memory: Memory, states: State = None) -> Array:
        """The action that a fresh plan on all the data would take first, in each of `states`.

        By default, those are all the states of a finite problem.
        """
        if (agent := learner_in(space, self)) is not self:
            return agent.policy(space, memory, states)
        return self._after_plan(space, memory, states, self.act)

    def frozen(self, space: Space, memory: Memory, *, bonus: bool = False) -> "Frozen":
        """The policy of a fresh plan on one seed's `memory`, as an agent that learns no more.

        The function is pure, so it can be jitted and vmapped.

        Args:
            space: The space of the problem on which the memory was learned.
            memory: Such as `result.take(0).agent_state`.
            bonus: By default the plan has `bonus_scale=0`, if the agent has that setting, and
                lsvi-adaptive avoids the actions that it knows little of. True keeps the bonus,
                and so gives what `policy` does. Such a policy goes on seeking those actions.
        """
        if not isinstance(space, Space):
            raise TypeError(f"frozen needs a problem's .space, not {type(space).__name__}")
        agent = learner_in(space, self)
        memory = agent.opened(space, memory)
        _require_one_seed(memory, jax.eval_shape(agent.init, space))
        rule = compiled_unless_own(_frozen_rule, agent, space, memory, bool(bonus))
        name = f"frozen {self.settings()['name']}"
        return Frozen(rule, name, Policy.learned_in(space, rule).origin)

    def frozen_rule(self, space: Space, memory: Memory, bonus: bool) -> Rule:
        """The `blocks.Rule` that the agent from `frozen` plays and saves.

        By default a finite problem gets a table of `policy` and `fresh_q_values`. Any other keeps
        this agent with its whole memory, and acts on the last plan. Override this to return a
        `blocks.LinearRule` or `SparseRule`, which is smaller and loads without your code.

        `memory` is one seed's, and has not been planned afresh: `planned` does that. If `bonus` is
        False, `bonus_scale` is already 0, and the rule can leave out what only a bonus reads.
        """

        def values(states: State) -> Array | None:
            with contextlib.suppress(NotImplementedError):
                return self.fresh_q_values(space, memory, states)
            return None

        def table(states: State) -> TableRule:
            return TableRule(self.policy(space, memory, states), values(states))

        if isinstance(space, ListedGoals):
            return GoalTable.of_tables(space, lambda goal: table(space.states_with(goal)))
        if isinstance(space, FiniteSpace):
            return TableRule(self.policy(space, memory), values(None))
        return MemoryRule(self, memory)

    def planned(self, space: Space, memory: Memory) -> Memory:
        """`memory` after a fresh plan on all its data, made with a fixed key.

        `plan` gets None as its state, so this suits only agents whose plans do not read the state.
        Pass a memory from a file through `opened` first.
        """
        return self.plan(space, memory, jax.random.key(0), None)

    def fresh_q_values(self, space: Space, memory: Memory, states: State) -> Array:
        """[states, A] The Q-values of a fresh plan on all the data, in each of a batch of `states`.

        None stands for all the states of a finite problem. Unlike `q_values`, these reflect the
        steps since the last plan. Raises NotImplementedError if the agent keeps no Q-values.
        """
        if (agent := learner_in(space, self)) is not self:
            return agent.fresh_q_values(space, memory, states)

        def read(space: Space, memory: Memory, key: Array, state: State) -> Array:
            return self.q_values(space, memory, state)

        return self._after_plan(space, memory, states, read)

    def _after_plan(
        self, space: Space, memory: Memory, states: State, read: Callable[..., Array]
    ) -> Array:
        states, key = listed(space, states), jax.random.key(0)
        memory = self.opened(space, memory)
        # Most agents' plans do not read the state, and then vmap computes the plan only once.
        return jax.vmap(lambda s: read(space, self.plan(space, memory, key, s), key, s))(states)

    def opened(self, space: Space, memory: Memory) -> Memory:
        """One seed's `memory` as JAX arrays, in the classes that `init` returns.

        A loaded result holds its memory as named arrays, and a sweep's holds NumPy arrays.
        `policy`, `q_values`, `fresh_q_values` and `frozen` convert these themselves; call this
        before any other method. Raises ValueError if a loaded memory does not fit `init(space)`.
        """
        if isinstance(memory, Stored):
            return opened(memory, learner_in(space, self).init(space), space)
        return jax.tree.map(jnp.asarray, memory)

    def work_size(self, space: Space) -> int:
        """Roughly how many numbers one seed's plan or step touches.

        `sweep` uses this to choose how many seeds run together within the cache and the memory.
        """
        return space.planning_size

    def cpu_lanes(self, space: Space) -> int:
        """The most seeds that `sweep` runs together on a CPU core; by default `max_cpu_lanes`.

        Seeds that run together wait for each other's plans. Override this to return fewer for
        the spaces in which plans are slow.
        """
        return self.max_cpu_lanes

    def for_space(self, space: Space) -> "Agent":
        """The agent that does the learning in `space`; by default, this one.

        Override this in an agent that chooses among several, and forward the other methods to the
        choice yourself. A result records the chosen agent's name as `settings["method"]`.
        """
        return self

    def _for_goals(self, space: GoalSpace) -> "Agent":
        """This agent in `by_goal` or `in_hindsight`, if it can share its steps among the goals."""
        return self

    def require_suited(self, env: Env) -> None:
        """Raise ValueError if this agent was made for a problem other than `env`.

        `sweep` calls this before it compiles anything. The default accepts every problem. Override
        it if the agent holds knowledge of one problem, such as its costs.
        """

    def settings(self) -> dict[str, Any]:
        found = super().settings()
        return {"name": found.pop("name", type(self).__name__), **found}

    def __repr__(self) -> str:
        settings = self.settings()
        name = settings.pop("name")
        shown = {k: f"{v:.6g}" if isinstance(v, float) else repr(v) for k, v in settings.items()}
        return f"Agent({name!r}{''.join(f', {k}={v}' for k, v in shown.items())})"


def learner_in(space: Space, agent: Agent) -> Agent:
    """The agent whose memory a run keeps: `agent` itself, unless it shares steps among goals."""
    return agent._for_goals(space) if isinstance(space, GoalSpace) and space.is_shared else agent


def _taking_stored(method: Callable[..., Array]) -> Callable[..., Array]:
    """Wrap `method` to take any result's memory: a loaded one, or one that goals have shared."""

    @functools.wraps(method)
    def reading(agent: Agent, space: Space, memory: Memory, *rest: Any, **options: Any) -> Array:
        if (learner := learner_in(space, agent)) is not agent:
            return getattr(learner, method.__name__)(space, memory, *rest, **options)
        return method(agent, space, agent.opened(space, memory), *rest, **options)

    return reading


def _require_one_seed(memory: Memory, blank: Memory) -> None:
    ranks = [[jnp.ndim(leaf) for leaf in jax.tree.leaves(tree)] for tree in (memory, blank)]
    if ranks[0] != ranks[1]:
        raise ValueError(
            "this memory is not one seed's of this agent on this problem; of a sweep, "
            "take(0).agent_state is one"
        )


@functools.partial(jax.jit, static_argnums=3)
@usual_promotion
def _frozen_rule(agent: Agent, space: Space, memory: Memory, bonus: bool) -> Rule:
    if not bonus:
        scale = jax.tree_util.GetAttrKey("bonus_scale")  # Some agents' `replace` refuses 0.
        agent = jax.tree.map_with_path(lambda path, x: 0 * x if scale in path else x, agent)
    agent, space, memory = in_default_float((agent, space, memory))
    rule = agent.frozen_rule(space, memory, bonus)
    if isinstance(space, ListedGoals) and not isinstance(rule, GoalTable):
        return GoalTable.of_tables(
            space, lambda goal: tabulated(rule, space, space.states_with(goal))
        )
    return rule


@pytree
class Frozen(Agent):
    """A policy that never plans or learns, from `Agent.frozen` or `load_policy`.

    It acts on any problem with the features that it was learned on, and refuses others. Where
    states and actions have names, it goes by those. `policy` and `q_values` take None for its
    memory.
    """

    rule: Rule
    name: str = static()
    _origin: Origin | None = None

    skips_padding: ClassVar[bool] = True

    @property
    def _policy(self) -> Policy:
        return Policy(self.rule, self._origin)

    def init(self, space: Space) -> Array:
        """[] int32: a `Status` code, which is all that a frozen agent remembers."""
        return Status.OTHER_FEATURES.when(~self._policy.fits(space))

    def plan(self, space: Space, memory: Memory, key: Array, state: State) -> Memory:
        return memory

    def act(self, space: Space, memory: Memory, key: Array, state: State) -> Array:
        status = self.init(space) if memory is None else memory
        choice = self._policy.choice(space, key, state)
        if choice.ndim:
            sums = jnp.cumsum(choice)
            drawn = inverse_cdf(jnp.where(sums < sums[-1], sums / sums[-1], 1), (), key)
            choice = jnp.where(jnp.isnan(sums[-1]), -1, drawn)
        return jnp.where(status == Status.OTHER_FEATURES.value, -1, choice)

    def observe(self, space: Space, memory: Memory, step: Transition) -> tuple[Memory, Array]:
        is_broken = ~self._policy.is_finite(space, step.state) & step.valid
        return first_failure(memory, Status.NOT_FINITE.when(is_broken)), jnp.bool_(False)

    def status(self, memory: Memory) -> Array:
        return memory

    def q_values(self, space: Space, memory: Memory, state: State) -> Array:
        return jnp.where(self._policy.fits(space), self._policy.q_values(space, state), jnp.nan)

    def policy(self, space: Space, memory: Memory, states: State = None) -> Array:
        fits = self._policy.fits(space)
        choose = functools.partial(self._policy.choice, space, jax.random.key(0))
        choices = jax.vmap(choose)(listed(space, states))
        return jnp.where(fits, choices, -1 if choices.ndim == 1 else jnp.nan)

    def frozen(self, space: Space, memory: Memory, *, bonus: bool = False) -> "Frozen":
        return self

    def moved_to(self, space: Space) -> "Frozen":
        """A copy of this policy that accepts `space`, as if it had been learned there.

        Use it where you know that the features are the same, but the policy cannot tell: for
        example, where a `Driver` is given vectors that you compute yourself. Raises ValueError if
        the policy's arrays do not fit the sizes of `space`.
        """
        moved = Policy.learned_in(space, self.rule)
        moved.fits(space)
        return Frozen(self.rule, self.name, moved.origin)

    def work_size(self, space: Space) -> int:
        return space.num_actions * (space.structure.active or space.dim)

    def _stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What a file keeps: a header in JSON's types, and arrays by name."""
        header, arrays = ({}, {}) if self._origin is None else self._origin.stored()
        arrays = self.rule.arrays() | {f"origin_{name}": array for name, array in arrays.items()}
        return {"name": self.name, "kind": self.rule.kind, **header}, arrays

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.npz` file for `load_policy`. An old file is replaced whole or not at all."""
        require_concrete("Frozen.save", self)
        header, arrays = self._stored()
        arrays = {"policy_version": FORMAT_VERSION, "header": json.dumps(header), **arrays}
        write_arrays(user_path(path), arrays, compress=True)

    def settings(self) -> dict[str, Any]:
        return {"name": self.name}

    def __repr__(self) -> str:
        leaves = [leaf for leaf in jax.tree.leaves(self) if hasattr(leaf, "dtype")]
        return f"Agent({self.name!r}, {num_bytes(leaves):,} bytes)"


def require_finite(space: Space, who: str) -> FiniteSpace:
    """Return `space`, or raise TypeError if it is not finite. `who` names the caller."""
    if not isinstance(space, FiniteSpace):
        raise TypeError(f"{who} needs a problem with finitely many states")
    return space


def listed(space: Space, states: State) -> State:
    """A batch of states: those given, or else all of them."""
    if states is None and isinstance(space, GoalSpace):
        raise TypeError('with many goals, pass the states: {"state": [...], "goal": [...]}')
    if states is None:
        return jnp.arange(require_finite(space, "Agent.policy without states").num_states)
    return states


def require_few_features(space: Space, who: str, limit: int) -> None:
    """Raise ValueError if d is above `limit`, since the Gram matrix Λ would be too large."""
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
    """`action`, or with probability `chance` a uniform draw from the actions in `mask`."""
    whether, which = jax.random.uniform(key, (2,), jnp.float32)
    return jnp.where(whether < chance, uniform_action(which, mask), action)


def greedy_policy(agent: Agent, space: Space, memory: Memory, states: State) -> Array:
    """`Agent.policy`, without the random actions that `act` may take."""
    q_values = agent.fresh_q_values(space, memory, states)
    return jax.vmap(least_index)(q_values, jax.vmap(space.action_mask)(listed(space, states)))


def look_alike(first: Any, second: Any) -> Array:
    """[] Whether two states' features are equal: floats to rounding, and indices exactly.

    Agents use this to tell whether a step starts where the last one ended. It may not, if the
    caller cut the episode short.
    """
    if isinstance(first, tuple):
        return look_alike(first[0], second[0]) & look_alike(first[1], second[1])
    if jnp.issubdtype(first.dtype, jnp.integer):
        return (first == second).all()
    return jnp.abs(first - second).max() <= 1e-4 * jnp.abs(first).max()


def blank_row(space: Space, *batch: int) -> Any:
    """Zeros shaped like a result of `SparseWeights.read`, with the leading axes `batch`."""
    shape = *batch, space.structure.active or 0
    indices = jnp.zeros(shape, jnp.int32)
    return indices if space.structure.is_binary else (indices, jnp.zeros(shape))
