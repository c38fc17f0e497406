"""Value iteration by replaying a stretch of the history after each step.

A step's work does not grow with time, and with sparse features it does not depend on d either.
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxssp._core._numerics import or_one
from jaxssp._core._status import Status
from jaxssp._core._tree import Scalar, pytree, stack, take
from jaxssp.agents._base import Transition, blank_row, look_alike
from jaxssp.agents._outlook import Estimates, Outlook
from jaxssp.agents._payments import Payments
from jaxssp.agents._replay._models import SparseModel, WhitenedModel, read
from jaxssp.agents.blocks import Sum, fold, once, select
from jaxssp.envs._spaces import Space, State

STRETCH = 16  # The steps that are replayed together.
RECENCY = 4  # A stretch ends u⁴ of the way back through the history, for u uniform.
MOST_CROWDING = 8
TRACE_DECAY = 0.8
NOISE_SLOWING = 10
MOST_SLOWING = 0.15  # For each try. With more, a step would weigh less than in a plain mean.
RELEARNED_STRETCHES = 8192
MAX_NUMBERS = 2**23  # The most feature values that the history may hold.
_LEAST_CAPACITY = 2 * STRETCH
_GOLDEN = np.uint32(2_654_435_769)  # 2³² over the golden ratio: its multiples spread evenly.
_NO_ACTION = -1
_ROWS_AT_A_TIME = 1024  # Reading all at once would take several times the ring's memory.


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
    information: Sum  # [] Σ x over the steps, as each was when it was taken.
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
            model=model,
            history=history,
            latest=jnp.int32(0),
            is_open=jnp.bool_(False),
            payments=Payments.empty(),
            information=Sum.zeros(),
            finite=jnp.bool_(True),
        )

    @property
    def capacity(self) -> int:
        return len(self.history.cost)

    @property
    def held(self) -> Array:
        """[] How many rows the ring holds before the latest."""
        return jnp.minimum(self.latest, self.capacity - 2)

    def outlook(self, bonus_scale: Scalar) -> Outlook:
        return Outlook.hopeful(self.payments, self.information.value, bonus_scale)

    def estimates(self, space: Space, state: State) -> Estimates:
        return self.model.estimates(read(space, state))

    def status(self) -> Array:
        return Status.NOT_FINITE.when(~self.finite)

    def diagnostics(self) -> dict[str, Array]:
        def value(row: _Rows) -> Array:
            least = jnp.where(row.mask, self.model.predict(row.features), jnp.inf).min()
            return jnp.where(row.action != _NO_ACTION, least, 0)

        highest = lax.map(value, self.history, batch_size=_ROWS_AT_A_TIME).max()
        return {"final_bound": jnp.maximum(highest, self.payments.unit), "anchors": self.held}

    def observe(self, space: Space, step: Transition, bonus_scale: Scalar) -> "History":
        new, pending = _rows_of(space, step), take(self.history, self.latest % self.capacity)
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
        after = dataclasses.replace(
            self, history=history, latest=latest, payments=self.payments.add(step)
        )
        model, error, novelty, is_greedy = after._replayed(
            self.outlook(bonus_scale), _spread(latest), RECENCY, step.valid, learns_new=True
        )
        # The errors of an action's first tries show where its weights began, and not its noise.
        terms = jnp.stack([step.cost, error**2 * (1 - novelty) ** 3])
        latest, is_open, finite = select(
            step.valid,
            (latest + 1, ~step.at_goal, jnp.isfinite(error)),
            (self.latest, self.is_open, self.finite),
        )
        return dataclasses.replace(
            after,
            model=model.tallied(take(new.features, 0), step.action, terms, step.valid),
            latest=latest,
            payments=after.payments.noting(step.valid & ~is_greedy),
            is_open=is_open,
            information=self.information.add(novelty, step.valid),
            finite=finite,
        )

    def relearned(self, outlook: Outlook) -> SparseModel | WhitenedModel:
        """The model after many stretches from all over a log, under another outlook.

        A model that has learned from its own play is left as it is. Rough features give it false
        loops, which only play finds and mends.
        """

        def replay(count: Array, model: Any) -> Any:
            memory = dataclasses.replace(self, model=model, latest=self.latest - 1)
            return memory._replayed(outlook, _spread(count), 1, True, learns_new=False)[0]

        stretches = jnp.where(self.payments.is_from_log, RELEARNED_STRETCHES, 0)
        return lax.fori_loop(0, stretches, replay, self.model)

    def _replayed(
        self, outlook: Outlook, draw: Array, power: int, valid: Any, learns_new: bool
    ) -> tuple[SparseModel | WhitenedModel, Array, Array, Array]:
        """The model after a stretch that ends `draw` ** `power` of the way back through the ring.

        It learns from the step in the latest row too, if `learns_new`. That step's error and
        novelty are returned, and whether it was greedy.
        """
        back = once((draw**power * self.held.astype(jnp.float32)).astype(jnp.int32))
        times = self.latest - back + 1 - STRETCH + jnp.arange(STRETCH + 1, dtype=jnp.int32)
        is_held = times[:-1] >= self.latest - self.held
        # The rows are a stretch, the state that it led to, and then the new step's two.
        times = jnp.append(times, self.latest + jnp.arange(2, dtype=jnp.int32))
        rows = jax.tree.map(lambda ring: ring[times % self.capacity], self.history)
        estimates = once(self.model.estimates(rows.features))
        errors, is_greedy = _errors(outlook, estimates, rows, self.payments.surcharge)
        is_replayed = is_held & (rows.action[:STRETCH] != _NO_ACTION)
        replayed = jnp.where(is_replayed, errors[:STRETCH], 0)
        carries = ~rows.at_goal[: STRETCH - 1] & is_greedy[1:STRETCH] & is_replayed[:-1]
        steps = np.append(np.arange(STRETCH), STRETCH + 1)
        novelty, variance = (
            _taken(x, rows)[steps] for x in (estimates.novelty, estimates.variance)
        )
        crowding = 1 / jnp.maximum(power * draw.astype(float) ** (power - 1), 1 / MOST_CROWDING)
        slowing = self._slowing(novelty, variance, crowding)
        replayed, carries, error, slowing = once((replayed, carries, errors[-1], slowing))
        model = self.model.moved(
            features=take(rows.features, steps),
            actions=jnp.maximum(rows.action[steps], 0),
            errors=jnp.append(_traced(replayed, carries), error),
            slowing=slowing,
            valid=jnp.append(is_replayed, learns_new) & valid,
        )
        return model, error, novelty[-1], is_greedy[-1]

    def _slowing(self, novelty: Array, variance: Array, crowding: Array) -> Array:
        """[STRETCH + 1] What each step adds to the divisor of its change.

        It grows with an action's tries, which averages the noise away, but only as far as there is
        noise: news must still travel quickly along sure steps. The ring is an ever smaller sample
        of the run, so its steps fade against the new ones. The stretch is replayed `crowding` times
        as often as the average one, and slowed as much: else an action's last few outcomes would
        outweigh the rest, and one bad run would end its tries.
        """
        noise = variance / self.payments.typical_episode**2
        slowing = jnp.minimum(NOISE_SLOWING * noise, MOST_SLOWING) / or_one(novelty)
        fading = jnp.sqrt(jnp.maximum(self.payments.time / self.capacity, 1))
        return jnp.append(slowing[:-1] * fading * crowding, slowing[-1])


def _rows_of(space: Space, step: Transition) -> _Rows:
    """Two rows: the step's and its next state's. The goal's row repeats `step.state`."""
    here, there = ((read(space, x), space.action_mask(x)) for x in (step.state, step.next_state))
    features, mask = stack([here, select(step.at_goal, here, there)])
    return _Rows(
        features=features,
        mask=mask,
        action=jnp.stack([step.action, jnp.int32(_NO_ACTION)]),
        cost=jnp.stack([step.cost, 0]),
        at_goal=jnp.stack([step.at_goal, False]),
    )


def _spread(count: Array) -> Array:
    """[] float32: the number `count` of a sequence that spreads evenly over [0, 1)."""
    return ((count.astype(jnp.uint32) * _GOLDEN) >> 8).astype(jnp.float32) / 2**24


def _is_taken(rows: _Rows) -> Array:
    return jnp.arange(rows.mask.shape[1]) == rows.action[:, None]


def _taken(values: Array, rows: _Rows) -> Array:
    """[n] Of `values` [n, A], each row's for the action that it took."""
    return fold(jnp.add, jnp.where(_is_taken(rows), values, 0), axis=1)


def _errors(
    outlook: Outlook, estimates: Estimates, rows: _Rows, surcharge: Array
) -> tuple[Array, Array]:
    """For all rows but the last, c + ε + V(s') − Q(s, a), and whether a is greedy."""
    plain, q_values = outlook.q_values(estimates, rows.mask)
    # A penalty does not count against the action that was taken next. So on a log, V is the value
    # of the logged behaviour, or less where another action is better in spite of its penalty.
    estimate = _taken(plain, rows)
    own = jnp.minimum(_taken(q_values, rows), estimate)
    # Computed twice, Q(s, a) could round in two ways. So it is compared with the others alone.
    others = fold(jnp.minimum, jnp.where(_is_taken(rows), jnp.inf, q_values), axis=1)
    values = jnp.where(rows.action == _NO_ACTION, others, jnp.minimum(own, others))
    onward = jnp.where(rows.at_goal[:-1], 0, jnp.maximum(values[1:], 0))
    return rows.cost[:-1] + surcharge + onward - estimate[:-1], (own <= others)[:-1]


def _traced(errors: Array, carries: Array) -> Array:
    """The errors summed as in a λ-return: G[i] = errors[i] + λ G[i + 1] where `carries[i]`."""
    reach, decays = 1, jnp.append(jnp.where(carries, TRACE_DECAY, 0), 0)
    while reach < len(errors):  # Each round doubles how far ahead the sums reach.
        errors += decays * jnp.pad(errors[reach:], (0, reach))
        decays *= jnp.pad(decays[reach:], (0, reach))
        reach *= 2
    return errors
