"""`lsvi-neural`: least-squares value iteration on the last layer of a network that it trains."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxssp._core._arguments import integer, real
from jaxssp._core._loops import replace_in_any_lane, varying
from jaxssp._core._numerics import or_one
from jaxssp._core._status import Status
from jaxssp._core._tree import pytree, static
from jaxssp.agents._base import Agent, Memory, Transition, greedy_policy, uniform_action
from jaxssp.agents._goals._hindsight import Hindsight
from jaxssp.agents._neural._history import BLOCK, History, Rows
from jaxssp.agents._neural._inputs import input_of, input_size
from jaxssp.agents._neural._linear import (
    GAP_SHARE,
    Linear,
    Values,
    features_of,
    refitted,
    taken,
    targets,
)
from jaxssp.agents._neural._network import Apply, Init, Network, Trunk
from jaxssp.agents._neural._rule import NetworkRule
from jaxssp.agents._neural._sampling import BLOCKS, LATEST, reprioritized, sampled
from jaxssp.agents._payments import Payments
from jaxssp.agents._settings import optional, setting
from jaxssp.agents.blocks import least_index, matmul, once
from jaxssp.envs._spaces import Space, State

PERIOD = LATEST * BLOCK  # Steps between two plans.
BETA = 0.15
_CAUTION = 32.0  # −β, while others have chosen over a third of the actions.
_LEARNING_RATE = 3e-3
_BATCH = 64
_BACKUPS = 3
_SHRINKING = 0.01  # Of the weights, at each plan. Units that are nearly dead would get huge ones.
_MOST_ESCAPES = 0.25  # The share of random actions in an episode that is long overdue.
_RUN_LENGTHS = 5  # A random action is held for 1, 2, 4, 8 or 16 steps.


@pytree
class _Memory:
    history: History
    payments: Payments
    priorities: Array  # [capacity / BLOCK]
    trunk: Trunk
    optimizer_state: Any
    planned: Array  # [A, d] The weights of the last plan, from which the next one starts.
    linear: Linear  # That plan, as the steps since have changed it.
    escapes: Array  # [PERIOD, 2] float32: for each step, whether to act at random and how.
    finite: Array  # [] bool


@pytree
class LsviNeural(Agent):
    """See `lsvi_neural`."""

    bonus_scale: float = setting(real)
    epochs: int = setting(functools.partial(integer, low=0, high=64), static=True)
    buffer_size: int | None = setting(
        optional(functools.partial(integer, low=2 * PERIOD)), static=True
    )
    network: Network = setting()
    name: str = static(default="lsvi-neural")

    skips_padding: ClassVar[bool] = True
    max_cpu_lanes: ClassVar[int] = 4

    def _for_goals(self, space: Space) -> Agent:
        return Hindsight(self)

    def work_size(self, space: Space) -> int:
        size = input_size(space)
        per_row = size + space.num_actions * self.network.output_size(size)
        return BLOCKS * BLOCK * per_row // 4  # Most of its time goes to batches far smaller.

    def init(self, space: Space) -> _Memory:
        size, history = input_size(space), History.empty(space, self.buffer_size)
        linear = Linear.empty(space.num_actions, self.network.output_size(size) + 1)
        trunk = self.network.blank(size)
        return _Memory(
            history=history,
            payments=Payments.empty(),
            priorities=jnp.ones(history.capacity // BLOCK),
            trunk=trunk,
            optimizer_state=self.network.optimizer.init(trunk.parameters),
            planned=linear.weights,
            linear=linear,
            escapes=jnp.zeros((PERIOD, 2), jnp.float32),
            finite=jnp.bool_(True),
        )

    def _beta(self, memory: _Memory) -> Array:
        """[] The factor of the bonus. A log would never test a hope, so there it is a penalty."""
        return jnp.where(memory.payments.is_from_log, -_CAUTION, BETA * self.bonus_scale)

    def _phi(self, trunk: Trunk, inputs: Array) -> Array:
        return features_of(trunk(self.network.apply, inputs))

    def _values(self, space: Space, memory: _Memory, state: State) -> tuple[Array, Values]:
        phi = self._phi(memory.trunk, input_of(space, state))
        return phi, memory.linear.values(phi, space.action_mask(state), self._beta(memory))

    def plan(self, space: Space, memory: _Memory, key: Array, state: State) -> _Memory:
        drawing, sampling, shuffling, escaping = jax.random.split(key, 4)
        history, payments, beta = memory.history, memory.payments, self._beta(memory)
        blocks, counts = sampled(history, memory.priorities, sampling)
        rows = history.stretches(blocks * BLOCK, BLOCK)
        rows = dataclasses.replace(rows, costs=rows.costs + payments.surcharge)
        counts = counts * rows.is_step[:-1]
        step_cost = or_one(payments.per_step + payments.surcharge)

        # The last plan, on its own features, says what the network should predict.
        last = Linear(memory.planned, memory.linear.whiten)
        values = last.values(self._phi(memory.trunk, rows.inputs), rows.masks, beta)
        wanted = targets(values, rows, step_cost)
        trained = self._trained(memory, rows, counts, wanted, step_cost, shuffling)

        def first_network() -> tuple[Any, ...]:
            parameters = self.network.drawn(drawing, input_size(space))
            return parameters, self.network.optimizer.init(parameters), memory.planned

        parameters, optimizer_state, weights = replace_in_any_lane(
            payments.steps == 0, first_network, trained
        )
        trunk = self.network.trunk(parameters, history.spread)
        phi = self._phi(trunk, rows.inputs)
        linear, widths = refitted(weights, phi, rows, counts, beta, step_cost, _BACKUPS)
        return dataclasses.replace(
            memory,
            priorities=reprioritized(memory.priorities, blocks, widths * rows.is_step[:-1]),
            trunk=trunk,
            optimizer_state=optimizer_state,
            planned=linear.weights,
            linear=linear,
            escapes=_runs(escaping),
            finite=memory.finite & jnp.isfinite(linear.weights).all(),
        )

    def _trained(
        self,
        memory: _Memory,
        rows: Rows,
        counts: Array,
        wanted: Array,
        step_cost: Array,
        key: Array,
    ) -> tuple[Any, Any, Array]:
        """Train the network so that fixed weights on its last layer predict `wanted`.

        Returns its parameters, the optimizer's state, and those weights.
        """
        shares = counts / or_one(counts.mean())
        mean = (shares * wanted).mean()
        unit = jnp.sqrt((shares * (wanted - mean) ** 2).mean()) + step_cost
        weights = ((1 - _SHRINKING) * memory.planned).at[:, -1].add(_SHRINKING * mean)
        examples = rows.inputs[:-1], rows.actions[:-1], wanted, shares
        examples = jax.tree.map(lambda part: lax.collapse(part, 0, 2), examples)

        def update(carry: tuple[Any, Any], batch: Array) -> tuple[tuple[Any, Any], None]:
            inputs, actions, wanted, shares = (part[batch] for part in examples)

            def loss(parameters: Any) -> Array:
                phi = self._phi(self.network.trunk(parameters, memory.history.spread), inputs)
                errors = taken(matmul(phi, weights.T), actions) - wanted
                return (shares * optax.l2_loss(errors / unit)).mean()

            return self.network.updated(loss, *carry), None

        # An odd stride visits each example once an epoch, since their number is a power of two.
        size = BLOCKS * BLOCK
        stride = 2 * jax.random.randint(key, (), size // 8, size // 2, jnp.int32) + 1
        batches = (stride * jnp.arange(self.epochs * size) % size).reshape(-1, _BATCH)
        first = varying((memory.trunk.parameters, memory.optimizer_state), examples, weights)
        return *lax.scan(update, first, batches)[0], weights

    def q_values(self, space: Space, memory: _Memory, state: State) -> Array:
        values = self._values(space, memory, state)[1]
        return jnp.where(values.masks, values.q_values, jnp.inf)

    def act(self, space: Space, memory: _Memory, key: Array, state: State) -> Array:
        return self._choice(memory, self._values(space, memory, state)[1])

    def _choice(self, memory: _Memory, values: Values) -> Array:
        payments, mask = memory.payments, values.masks
        # An episode is overdue after some √k plans, so random actions die out on any problem.
        lateness = payments.episode_steps / (PERIOD * jnp.sqrt(payments.episodes.astype(float) + 1))
        chance = _MOST_ESCAPES * jnp.minimum(lateness, 1) ** 2
        whether, which = memory.escapes[payments.steps % PERIOD]
        is_random = (whether < chance) | (payments.steps < PERIOD)
        greedy = least_index(values.q_values, mask)
        return jnp.where(is_random, uniform_action(which, mask), greedy)

    def observe(self, space: Space, memory: _Memory, step: Transition) -> tuple[_Memory, Array]:
        phi, here = self._values(space, memory, step.state)
        onward = jnp.where(step.at_goal, 0, self._values(space, memory, step.next_state)[1].value)
        is_foreign = step.action != self._choice(memory, here)
        payments = memory.payments.add(step).noting(is_foreign & step.valid)
        target = step.cost + payments.surcharge + onward + GAP_SHARE * here.gaps[step.action]
        phi, error = once((phi, target - here.widened[step.action]))
        after = dataclasses.replace(
            memory,
            history=memory.history.add(space, step),
            payments=payments,
            linear=memory.linear.after_step(phi, step.action, error, step.valid),
            finite=memory.finite & (jnp.isfinite(error) | ~step.valid),
        )
        return after, payments.steps % PERIOD == 0

    def policy(self, space: Space, memory: Memory, states: State = None) -> Array:
        """The greedy action of a fresh plan in each of `states`; by default, in all of them."""
        return greedy_policy(self, space, memory, states)

    def frozen_rule(self, space: Space, memory: _Memory, bonus: bool) -> NetworkRule:
        memory = self.planned(space, memory)
        beta = self._beta(memory)
        inputs, linear = jnp.zeros((0, input_size(space))), memory.linear
        return NetworkRule(
            memory.trunk, self.network.apply, inputs, linear.weights, linear.whiten, beta
        )

    def status(self, memory: _Memory) -> Array:
        return Status.NOT_FINITE.when(~memory.finite)


def _runs(key: Array) -> Array:
    """[PERIOD, 2] Uniform draws that stay the same for runs of steps, all of one random length.

    A random action that is held gets further than one that is drawn afresh (Dabney et al. 2021).
    """
    length, values = jax.random.split(key)
    shift = jax.random.randint(length, (), 0, _RUN_LENGTHS, jnp.int32)
    return jax.random.uniform(values, (PERIOD, 2), jnp.float32)[jnp.arange(PERIOD) >> shift]


def lsvi_neural(
    *,
    bonus_scale: float = 1.0,
    width: int | None = None,
    depth: int | None = None,
    learning_rate: float | None = None,
    epochs: int = 2,
    buffer_size: int | None = None,
    scale_inputs: bool | None = None,
    init: Init | None = None,
    apply: Apply | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Agent:
    """A linear agent on features that it learns. It has no regret bound.

    The problem's features are the input of a network, so the raw state will do. The network's last
    layer, at a norm of 1, is the φ of a regression for each action, and the agent acts on

        Q (1 − β x),    x = ‖φ‖_{Λ⁻¹},    β = 0.15

    Every 128 steps it draws 2,048 stored steps, and trains the network on their λ-returns. The old
    features then mean nothing, so it builds Λ anew from those states, and makes three backups of
    least-squares value iteration. The unit of cost does not change its choices.

    Args:
        bonus_scale: Multiplies β.
        width, depth: Of the default network, which has 2 layers of 64 ReLU units.
        learning_rate: Of the default optimizer, AdamW; 0.003 at first.
        epochs: Passes of training over a plan's steps, in batches of 64.
        buffer_size: The latest steps that are kept. By default 65,536, or past 256 inputs as many
            as make 2²⁴ numbers, but at least 4,096.
        scale_inputs: Standardize each input by its running statistics. By default, only for the
            default network.
        init, apply: Your own network. `init(key, x)` gives its parameters, and
            `apply(parameters, x)` its last hidden layer, as a vector. `x` is one input, as a vector
            of floats. A Flax module's `init` and `apply` will do.
        optimizer: Any of optax's that needs only the gradients and the parameters.
    """
    return LsviNeural.from_settings(locals() | {"network": Network.of(locals(), _LEARNING_RATE)})
