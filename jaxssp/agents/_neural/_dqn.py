"""`dqn`: the plain yardstick for `lsvi-neural`, with the same network and history."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxssp._core._arguments import integer, real
from jaxssp._core._loops import replace_in_any_lane
from jaxssp._core._numerics import or_one
from jaxssp._core._status import Status
from jaxssp._core._tree import pytree, static
from jaxssp.agents._base import Agent, Memory, Transition, greedy_policy, sometimes_random
from jaxssp.agents._goals._hindsight import Hindsight
from jaxssp.agents._neural._history import History
from jaxssp.agents._neural._inputs import input_of, input_size
from jaxssp.agents._neural._linear import least, taken
from jaxssp.agents._neural._network import Apply, Init, Network, Trunk
from jaxssp.agents._neural._rule import NetworkRule
from jaxssp.agents._payments import Payments
from jaxssp.agents._settings import optional, setting
from jaxssp.agents.blocks import least_index, matmul, select
from jaxssp.envs._spaces import Space, State

_LEARNING_RATE = 1e-3
_BATCH = 64
_WARM_UP = 128  # Random steps before the first update.
_UNIT_IN_STEPS = 10  # An output of 1 stands for this many mean costs of a step.
_HUBER = 10.0  # In that unit.
_share = functools.partial(real, high=1)


@pytree
class _QNetwork:
    trunk: Trunk
    head: Array  # [A, d + 1] The last column is the bias.


@pytree
class _Memory:
    history: History
    payments: Payments
    online: _QNetwork
    target: _QNetwork
    optimizer_state: Any
    unit: Array  # [] The cost for which the network gives 1. The warm-up sets it.
    finite: Array  # [] bool


@pytree
class Dqn(Agent):
    """See `dqn`."""

    discount: float = setting(_share)
    epsilon: float = setting(_share)
    exploration_steps: int = setting(integer)
    train_every: int = setting(integer)
    target_every: int = setting(integer)
    buffer_size: int | None = setting(
        optional(functools.partial(integer, low=_WARM_UP)), static=True
    )
    network: Network = setting()
    name: str = static(default="dqn")

    skips_padding: ClassVar[bool] = True
    max_cpu_lanes: ClassVar[int] = 4

    def _for_goals(self, space: Space) -> Agent:
        return Hindsight(self)

    def work_size(self, space: Space) -> int:
        size = input_size(space)
        return 2 * _BATCH * (size + self.network.output_size(size))

    def init(self, space: Space) -> _Memory:
        size = input_size(space)
        head = jnp.zeros((space.num_actions, self.network.output_size(size) + 1))
        blank = _QNetwork(self.network.blank(size), head)
        state = self.network.optimizer.init((blank.trunk.parameters, head))
        history = History.empty(space, self.buffer_size)
        return _Memory(
            history, Payments.empty(), blank, blank, state, jnp.ones(()), jnp.bool_(True)
        )

    def _outputs(self, network: _QNetwork, inputs: Array) -> Array:
        """[..., A] Q, in the memory's `unit`."""
        layer = network.trunk(self.network.apply, inputs)
        return matmul(layer, network.head[:, :-1].T) + network.head[:, -1]

    def plan(self, space: Space, memory: _Memory, key: Array, state: State) -> _Memory:
        history, steps = memory.history, memory.payments.steps
        drawing, sampling = jax.random.split(key)
        starts = jax.random.randint(sampling, (_BATCH,), 0, history.filled, jnp.int32)
        rows = history.stretches(starts, 1)
        onward = least(self._outputs(memory.target, rows.inputs[1]), rows.masks[1])
        wanted = rows.costs[0] / memory.unit + self.discount * jnp.where(rows.at_goal[0], 0, onward)

        def network_of(parameters: tuple[Any, Array]) -> _QNetwork:
            return _QNetwork(self.network.trunk(parameters[0], history.spread), parameters[1])

        def loss(parameters: tuple[Any, Array]) -> Array:
            found = taken(self._outputs(network_of(parameters), rows.inputs[0]), rows.actions[0])
            return (rows.is_step[0] * optax.huber_loss(found, wanted, delta=_HUBER)).mean()

        def first_network() -> tuple[Any, Any]:
            parameters = self.network.drawn(drawing, input_size(space)), memory.online.head
            return parameters, self.network.optimizer.init(parameters)

        parameters = memory.online.trunk.parameters, memory.online.head
        updated = self.network.updated(loss, parameters, memory.optimizer_state)
        parameters, optimizer_state = replace_in_any_lane(steps < _WARM_UP, first_network, updated)
        online = network_of(parameters)
        is_due = steps % self.target_every < self.train_every
        return dataclasses.replace(
            memory,
            online=online,
            target=select(is_due, online, memory.target),
            optimizer_state=optimizer_state,
            finite=memory.finite & jnp.isfinite(online.head).all(),
        )

    def q_values(self, space: Space, memory: _Memory, state: State) -> Array:
        q_values = memory.unit * self._outputs(memory.online, input_of(space, state))
        return jnp.where(space.action_mask(state), q_values, jnp.inf)

    def act(self, space: Space, memory: _Memory, key: Array, state: State) -> Array:
        steps, mask = memory.payments.steps, space.action_mask(state)
        chance = jnp.maximum(1 - (steps - _WARM_UP) / self.exploration_steps, self.epsilon)
        greedy = least_index(self.q_values(space, memory, state), mask)
        return sometimes_random(key, chance, greedy, mask)

    def observe(self, space: Space, memory: _Memory, step: Transition) -> tuple[_Memory, Array]:
        payments = memory.payments.add(step)
        is_warming_up = step.valid & (payments.steps <= _WARM_UP)
        unit = jnp.where(is_warming_up, _UNIT_IN_STEPS * or_one(payments.per_step), memory.unit)
        history = memory.history.add(space, step)
        after = dataclasses.replace(memory, history=history, payments=payments, unit=unit)
        return after, (payments.steps >= _WARM_UP) & (payments.steps % self.train_every == 0)

    def policy(self, space: Space, memory: Memory, states: State = None) -> Array:
        """The greedy action in each of `states`; by default, in all of a finite problem's."""
        return greedy_policy(self, space, memory, states)

    def frozen_rule(self, space: Space, memory: _Memory, bonus: bool) -> NetworkRule:
        online, inputs = self.planned(space, memory).online, jnp.zeros((0, input_size(space)))
        return NetworkRule(online.trunk, self.network.apply, inputs, memory.unit * online.head)

    def status(self, memory: _Memory) -> Array:
        return Status.NOT_FINITE.when(~memory.finite)


def dqn(
    *,
    discount: float = 0.993,
    epsilon: float = 0.03,
    exploration_steps: int = 300,
    train_every: int = 2,
    target_every: int = 16,
    width: int | None = None,
    depth: int | None = None,
    learning_rate: float | None = None,
    buffer_size: int | None = None,
    scale_inputs: bool | None = None,
    init: Init | None = None,
    apply: Apply | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Agent:
    """DQN (Mnih et al. 2015), on the network of `lsvi_neural` with a linear layer after it.

        Q(s, a) ← c + γ min Q⁻(s′, ·)

    Q⁻ is an older copy of the network. Each update is on the Huber loss of 64 stored steps, drawn
    uniformly. It is the plain form: one-step targets, one Q, and random actions to explore. The
    unit of cost does not change its choices. It has no regret bound.

    Args:
        discount: γ. Below 1, it aims at another problem than the SSP, but learns more steadily.
        epsilon: The least chance of a random action.
        exploration_steps: The first 128 steps are random. The chance then falls from 1 to
            `epsilon`, at a rate that would reach 0 in this many steps.
        train_every: Steps between two updates.
        target_every: Steps between two copies to Q⁻.
        learning_rate: Of the default optimizer, AdamW; 0.001 at first.
        width, depth, buffer_size, scale_inputs, init, apply, optimizer: As for `lsvi_neural`.
    """
    return Dqn.from_settings(locals() | {"network": Network.of(locals(), _LEARNING_RATE)})
