"""Value iteration by replaying a stretch of the history after each step.

A step's work does not grow with time, and with sparse features it does not depend on d either.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._status import Status
from jaxssp._core._tree import pytree, stack, take
from jaxssp.agents._base import Transition, blank_row, look_alike
from jaxssp.agents._payments import Payments
from jaxssp.agents._replay._updates import SparseModel, WhitenedModel
from jaxssp.agents.blocks import fold, once, select
from jaxssp.envs._spaces import Space, State

STRETCH = 16  # The steps that are replayed together.
RECENCY = 4  # A stretch ends u⁴ of the way back through the history, for u uniform.
TRACE_DECAY = 0.7
GAP_SHARE = 0.8
MAX_NUMBERS = 2**23  # The most feature values that the history may hold.
_LEAST_CAPACITY = 2 * STRETCH
_GOLDEN = np.uint32(2_654_435_769)  # 2³² over the golden ratio: its multiples spread evenly.
_NO_ACTION = -1


@pytree
class _Rows:
    """States in the order in which they were met. A step leads from one row to the next."""

    features: Any  # [n, ·] As the model's `read` returns them.
    mask: Array  # [n, A] bool
    action: Array  # [n] int32: _NO_ACTION in the latest row, and in the last before a time-out.
    cost: Array  # [n]
    at_goal: Array  # [n] bool: the step ended its episode.


@pytree
class History:
    """The memory: the weights, and the steps that are kept for replay."""

    model: SparseModel | WhitenedModel
    history: _Rows  # A ring buffer: row number i is at i % capacity.
    latest: Array  # [] int32: the number of the latest row. It keeps rising as the ring wraps.
    is_open: Array  # [] bool: the latest row is the next state of the one before it.
    payments: Payments
    finite: Array  # [] bool: the last step's TD error was finite.

    @classmethod
    def empty(cls, space: Any, capacity: int) -> Self:
        is_dense = space.structure.active is None
        model = (WhitenedModel if is_dense else SparseModel).empty(space)
        width = space.structure.active or space.structure.size
        capacity = max(min(capacity, MAX_NUMBERS // width), _LEAST_CAPACITY)
        history = _Rows(
            features=jnp.zeros((capacity, width)) if is_dense else blank_row(space, capacity),
            mask=jnp.ones((capacity, space.num_actions), bool),
            action=jnp.full(capacity, _NO_ACTION, jnp.int32),
            cost=jnp.zeros(capacity),
            at_goal=jnp.zeros(capacity, bool),
        )
        return cls(
            model, history, jnp.int32(0), jnp.bool_(False), Payments.empty(), jnp.bool_(True)
        )

    @property
    def capacity(self) -> int:
        return len(self.history.cost)

    @property
    def held(self) -> Array:
        """[] How many rows the ring holds before the latest."""
        return jnp.minimum(self.latest, self.capacity - 2)

    def preferences(self, space: Space, state: State) -> Array:
        """[A] Q, with the gaps between actions widened by replay."""
        return self.model.predict(self.model.read(space, state))

    def status(self) -> Array:
        return Status.NOT_FINITE.when(~self.finite)

    def diagnostics(self) -> dict[str, Array]:
        rows = self.history
        values = jnp.where(rows.mask, self.model.predict(rows.features), jnp.inf).min(axis=1)
        highest = jnp.where(rows.action != _NO_ACTION, values, 0).max()
        return {"final_bound": jnp.maximum(highest, self.payments.unit), "anchors": self.held}

    def observe(self, space: Space, step: Transition) -> "History":
        new, pending = self._rows_of(space, step), take(self.history, self.latest % self.capacity)
        # A step usually overwrites the latest row, which holds its state. After a time-out the
        # step starts elsewhere, and gets a new row, so that the step before keeps its next state.
        is_same = (
            look_alike(pending.features, take(new.features, 0))
            & (pending.mask == new.mask[0]).all()
        )
        latest = once(self.latest + (self.is_open & ~is_same))
        own = latest + jnp.arange(2, dtype=jnp.int32)
        places = jnp.where(step.valid, own % self.capacity, self.capacity)
        history = jax.tree.map(
            lambda ring, x: ring.at[places].set(x, mode="drop"), self.history, new
        )
        payments = self.payments.add(step)

        # The rows are a stretch, the state that it led to, and then the new step's two.
        times, is_held = _stretch(latest, self.capacity)
        rows = jax.tree.map(lambda ring: ring[jnp.append(times, own) % self.capacity], history)
        errors, gaps = _errors(self.model.predict(rows.features), rows, payments.surcharge)
        errors += GAP_SHARE * gaps
        is_replayed = is_held[:-1] & (rows.action[:STRETCH] != _NO_ACTION)
        replayed = jnp.where(is_replayed, errors[:STRETCH], 0)
        carries = ~rows.at_goal[: STRETCH - 1] & (gaps[1:STRETCH] == 0)
        carries &= is_replayed[:-1]
        replayed, carries, own_error = once((replayed, carries, errors[-1]))

        steps = np.append(np.arange(STRETCH), STRETCH + 1)
        model = self.model.updated(
            features=take(rows.features, steps),
            actions=jnp.maximum(rows.action[steps], 0),
            errors=jnp.append(_traced(replayed, carries), own_error),
            valid=jnp.append(is_replayed, True) & step.valid,
            time=payments.time,
        )
        latest, is_open, finite = select(
            step.valid,
            (latest + 1, ~step.at_goal, jnp.isfinite(own_error)),
            (self.latest, self.is_open, self.finite),
        )
        return History(model, history, latest, is_open, payments, finite)

    def _rows_of(self, space: Space, step: Transition) -> _Rows:
        """Two rows: the step's and its next state's. The goal gets the features of `step.state`."""
        here = self.model.read(space, step.state)
        there = select(step.at_goal, here, self.model.read(space, step.next_state))
        return _Rows(
            features=stack([here, there]),
            mask=jnp.stack([space.action_mask(step.state), space.action_mask(step.next_state)]),
            action=jnp.stack([step.action, jnp.int32(_NO_ACTION)]),
            cost=jnp.stack([step.cost, 0]),
            at_goal=jnp.stack([step.at_goal, False]),
        )


def _stretch(latest: Array, capacity: int) -> tuple[Array, Array]:
    """[STRETCH + 1] The numbers of the rows to replay, and whether the ring holds each."""
    held = jnp.minimum(latest, capacity - 2)
    share = ((latest.astype(jnp.uint32) * _GOLDEN) >> 8).astype(jnp.float32) / 2**24
    back = once((share**RECENCY * held.astype(jnp.float32)).astype(jnp.int32))
    times = latest - back + 1 - STRETCH + jnp.arange(STRETCH + 1, dtype=jnp.int32)
    return times, times >= latest - held


def _errors(q_values: Array, rows: _Rows, surcharge: Array) -> tuple[Array, Array]:
    """For all rows but the last, the error c + ε + V(s') − Q(s, a), and Q(s, a) − min Q(s, ·)."""
    is_taken = jnp.arange(q_values.shape[1]) == rows.action[:, None]
    own = fold(jnp.add, jnp.where(is_taken, q_values, 0), axis=1)
    # Computed twice, Q(s, a) could round in two ways. So it is compared with the others alone.
    others = fold(jnp.minimum, jnp.where(rows.mask & ~is_taken, q_values, jnp.inf), axis=1)
    values = jnp.maximum(fold(jnp.minimum, jnp.where(rows.mask, q_values, jnp.inf), axis=1), 0)
    targets = rows.cost[:-1] + surcharge + jnp.where(rows.at_goal[:-1], 0, values[1:])
    return targets - own[:-1], jnp.maximum(own - others, 0)[:-1]


def _traced(errors: Array, carries: Array) -> Array:
    """The errors summed as in a λ-return: G[i] = errors[i] + λ G[i + 1] where `carries[i]`."""
    reach, decays = 1, jnp.append(jnp.where(carries, TRACE_DECAY, 0), 0)
    while reach < len(errors):  # Each round doubles how far ahead the sums reach.
        errors += decays * jnp.pad(errors[reach:], (0, reach))
        decays *= jnp.pad(decays[reach:], (0, reach))
        reach *= 2
    return errors
