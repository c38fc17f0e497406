"""Value iteration by regression on the whole history, with a bonus that sizes itself."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import or_one
from jaxssp._core._status import Status
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._base import Transition
from jaxssp.agents._least_squares._tables import Hopes
from jaxssp.agents._outlook import Outlook
from jaxssp.agents._payments import Payments
from jaxssp.agents.blocks import (
    Backup,
    Fit,
    Ridge,
    Sum,
    first_failure,
    fold,
    newton,
    once,
    select,
    value_iteration,
)
from jaxssp.envs._spaces import FiniteSpace, Space, State

BACKUPS = 40
ONE_HOT_BACKUPS = 1024
TRUSTED_STEPS = 12
TOLERANCE = 0.25  # Of the fixed point, as a share of σ.
VARIANCE_SHARE = 0.3
SQUARES_FACTOR = 5
LUMPINESS_FACTOR = 32
RIDGE_GROWTH = 10
BOUND_INERTIA = 0.9
FREE_SHARE = 1e-3  # Of the unit of cost.

# The penalty's factor of σ x, and its λ as a share of the largest ‖φ‖². Features may be rough, and
# then only a policy that keeps close to the log is safe.
CAUTION_ON_TABLES = 0.5, 0.01
CAUTION_ON_FEATURES = 2, 1
CAUTIOUS_BACKUPS = 1024
UNKNOWN_COST = 4  # In mean costs of an episode, or in B if that is more.


@pytree
class _Bonus:
    """The bonus for a width x = ‖φ‖_{Λ⁻¹}: `linear` x + `quadratic` x² − `surcharge`."""

    linear: Array  # []
    quadratic: Array  # []
    surcharge: Array  # [] ε, which is added to every cost.

    def __call__(self, widths: Array) -> Array:
        return (self.linear + self.quadratic * widths) * widths - self.surcharge


@pytree
class _Estimates:
    """What a plan leaves for the next one to size its bonus by."""

    value_bound: Array  # [] The largest V at a next state seen.
    mean_square: Array  # [] The mean squared residual of the regression.


@pytree
class Plans:
    """The memory: the sums over the history, and the plan in force."""

    data: Ridge
    by_next_state: Sum  # [n, 2] The number of steps that led to each, and Σ c over them.
    squared_costs: Sum | None  # [A, S] Σ c² of each pair, if the features are one-hot.
    payments: Payments
    squared_norm: Array  # [] The largest ‖φ‖² seen.
    fit: Fit  # The regression as it stood at the last plan.
    parameters: Array  # The fixed point of the backup under `fit`.
    bonus: _Bonus
    hopes: Hopes | None  # If the features are one-hot: the bonus that `fit` has in its costs.
    estimates: _Estimates
    novelty: Sum  # [] Σ ‖φ‖²_{Λ⁻¹} since the plan, with the plan's Λ.
    unsettled: Array  # [] int32: plans that stopped short of a fixed point.
    finite: Array  # [] bool: the plan has no NaN.

    @classmethod
    def empty(cls, space: Space, data: Ridge) -> Self:
        zero = squared_norm = jnp.zeros(())
        squared_costs = None
        if space.structure.kind == "one-hot":
            squared_norm = jnp.ones(())
            squared_costs = Sum.zeros(space.num_actions, data.num_places(space))
        elif isinstance(space, FiniteSpace):
            squared_norm = _squared_norm(space.compact_table().T, space.mask)
        fit = data.blank_fit(space)
        return cls(
            data=data,
            by_next_state=Sum.zeros(data.num_places(space), 2),
            squared_costs=squared_costs,
            payments=Payments.empty(),
            squared_norm=squared_norm,
            fit=fit,
            parameters=fit.constant(0.0),
            bonus=_Bonus(zero, zero, zero),
            hopes=None if squared_costs is None else Hopes.none(),
            estimates=_Estimates(zero, zero),
            novelty=Sum.zeros(),
            unsettled=jnp.int32(0),
            finite=jnp.bool_(True),
        )

    def plan(self, space: Space, agent: Any, key: Array) -> "Plans":
        """The memory after a new plan, made with the settings of `agent`, a `LeastSquares`."""
        paid, last = self.payments, self.estimates
        episodes, so_far = paid.episodes.astype(float), paid.episode_steps.astype(float)
        # A small λ learns soonest. A larger one forgives an action whose first tries went badly.
        maturity = jnp.minimum(episodes / float(space.dim) ** 2, 1)
        growth = 1 + (RIDGE_GROWTH - 1) * maturity**2
        regularizer = agent.regularizer * growth * or_one(self.squared_norm)
        bound = jnp.maximum(paid.unit, last.value_bound)
        # The bonus is phased in, since early on it would drown the costs. The steps of the
        # unfinished episode count too, so that an agent stuck in its first episodes explores.
        # Where a few steps make up an episode's cost, there are few bonuses to add up.
        age = episodes * (1 + LUMPINESS_FACTOR * paid.lumpiness)
        phase = jnp.minimum(jnp.sqrt(age + so_far / space.dim) / space.dim, 1)
        # σ has a floor. Without one, a deterministic action would drive σ to 0, and an action with
        # random outcomes would never be tried again. Episodes of many small costs get a lower one,
        # since it is paid at each of their steps.
        episode_cost = jnp.maximum(last.value_bound, paid.per_episode)
        most = SQUARES_FACTOR * jnp.sqrt(episodes) / space.dim * paid.overall.value[1]
        floor = VARIANCE_SHARE * phase * jnp.minimum(episode_cost**2 * episodes, most)
        floor /= paid.time
        sigma = jnp.sqrt(jnp.maximum(last.mean_square, floor) + bound**2 / paid.time)
        spread = agent.bonus_scale * phase * agent.noise_factor * sigma
        linear = spread * jnp.sqrt(jnp.log(jnp.e - 1 + paid.time))
        # A free loop must cost more than its bonus, before it has taken a quarter of the steps.
        has_free_step = paid.least <= FREE_SHARE * paid.unit
        surcharge = paid.surcharge + jnp.where(has_free_step, 2 * linear / jnp.sqrt(paid.time), 0)
        bonus = _Bonus(linear, agent.bonus_scale * phase * agent.range_factor * bound, surcharge)
        fit: Any = self.data.fit(space, regularizer)
        played, hopes = fit, self.hopes
        if agent.exploration == "thompson":
            played = fit.perturbed(key, jnp.where(self.squared_norm > 0, 2 * spread, 0))
            bonus = dataclasses.replace(bonus, linear=jnp.zeros_like(spread))
        elif self.squared_costs is not None:
            data: Any = self.data
            scale, zero = agent.bonus_scale * agent.noise_factor, jnp.zeros_like(spread)
            outlook = Outlook.hopeful(paid, jnp.log1p(data.visits.value).sum(), scale)
            hopes = Hopes(outlook, bonus.quadratic, 2 * paid.typical_episode, regularizer)
            played = hopes.fit(data, self.squared_costs.value, self.parameters)
            bonus = _Bonus(zero, zero, paid.surcharge)

        backup = self.data.backup(space, played, bonus, 2 * bound)
        point, settled = self._fixed_point(agent.planner, backup, fit, TOLERANCE * sigma)

        # With ŵ the ridge fit to the targets y, Σ (y − φᵀŵ)² = Σ y² − ‖ŵ‖²_Λ − λ ‖ŵ‖².
        values = self.data.short_of_goal(backup.values(point))
        visits, costs = self.by_next_state.value.T
        squares = paid.overall.value[1] + fold(jnp.add, values * (2 * costs + visits * values))
        fitted = backup.apply(point) - (played.constant(0.0) - fit.constant(0.0))
        explained = fit.distance(fitted, None) ** 2
        explained += regularizer * fold(jnp.add, fit.weights(fitted) ** 2)
        squares = jnp.maximum(squares - explained, 0)
        highest = jnp.where(visits > 0, values, 0).max()
        # A large B lowers V through the bonus, which lowers B. So B falls slowly, or it oscillates.
        highest += BOUND_INERTIA * jnp.maximum(last.value_bound - highest, 0)
        # B is capped at the total paid so far, which keeps it finite where the backup diverges.
        known = jnp.minimum(highest, paid.total + paid.time * surcharge)
        estimates = select(paid.total > 0, _Estimates(known, squares / paid.time), last)
        return dataclasses.replace(
            self,
            fit=played,
            parameters=point,
            bonus=bonus,
            hopes=hopes,
            estimates=estimates,
            novelty=Sum.zeros(),
            unsettled=self.unsettled + ~settled,
            finite=played.is_finite() & jnp.isfinite(point).all() & jnp.isfinite(squares + spread),
        )

    def mended(self, space: FiniteSpace, step: Transition) -> "Plans":
        """A table's plan, brought up to date where `step` was taken: one pair, and one state's V.

        That is real-time dynamic programming (Barto et al. 1995). It lets whole plans be rare.
        """
        assert self.hopes is not None and self.squared_costs is not None
        fit = self.hopes.refit(self.fit, self.data, self.squared_costs.value, self.parameters, step)
        after = dataclasses.replace(self, fit=fit)
        mask = space.action_mask(step.state)
        least = fold(jnp.minimum, jnp.where(mask, after.q_values(space, step.state), jnp.inf))
        state = jnp.where(step.valid, step.state, space.num_states)
        values = self.parameters.at[state].set(once(jnp.maximum(least, 0)), mode="drop")
        return dataclasses.replace(after, parameters=values)

    def cautious_plan(self, space: Space, planner: str) -> "Plans":
        """The memory after a plan for a policy that will learn no more: its bonus is a penalty.

        The ridge pulls Q toward 0, so an untried action looks free. The penalty's second term
        moves that pull to a cost well above those seen.
        """
        paid, last = self.payments, self.estimates
        is_table = space.structure.kind == "one-hot"
        factor, ridge = CAUTION_ON_TABLES if is_table else CAUTION_ON_FEATURES
        unknown = UNKNOWN_COST * jnp.maximum(last.value_bound, paid.typical_episode)
        sigma = jnp.sqrt(last.mean_square + paid.per_step**2)
        bonus = _Bonus(-factor * sigma, -ridge * unknown, paid.surcharge)
        fit = self.data.fit(space, ridge * or_one(self.squared_norm))
        backup = self.data.backup(space, fit, bonus, unknown)
        point, _ = self._fixed_point(planner, backup, fit, TOLERANCE * sigma, CAUTIOUS_BACKUPS)
        return dataclasses.replace(self, fit=fit, parameters=point, bonus=bonus)

    def _fixed_point(
        self, planner: str, backup: Backup, fit: Fit, tolerance: Array, backups: int = BACKUPS
    ) -> tuple[Array, Array]:
        start = jnp.where(self.estimates.value_bound > 0, self.parameters, 0)

        def norm(x: Array) -> Array:
            return fit.distance(x, None)

        if backup.linearize is None:
            # In a loop, each backup raises V by the cost of a step: the tolerance must be less.
            step_cost = jnp.maximum(self.payments.least, self.payments.least_step)
            tolerance = jnp.minimum(tolerance, step_cost / 2)
            return value_iteration(backup.apply, start, ONE_HOT_BACKUPS, tolerance)
        if planner == "backups":
            return value_iteration(backup.apply, start, backups, tolerance, norm=norm)
        return newton(
            backup.linearize, start, norm=norm, tolerance=tolerance, trusted_steps=TRUSTED_STEPS
        )

    def q_values(self, space: Space, state: State) -> Array:
        prediction = self.fit.predict(space, self.parameters, state)
        return prediction - self.bonus(self.fit.width(space, state))

    def observe(self, space: Space, step: Transition, most_novelty: Scalar) -> "Plans":
        novelty = jnp.minimum(self.fit.novelty(space, step), most_novelty)
        data = self.data.add(space, step)
        arrival = jnp.stack([1, step.cost])
        arrives = step.valid & (~step.at_goal | (data.goal is not None))
        seen = _seen(space, _seen(space, self.squared_norm, step.state), step.upcoming)
        squared_costs = self.squared_costs
        if squared_costs is not None:
            pair = step.action, step.state
            squared_costs = squared_costs.add_at(pair, step.cost**2, step.valid)
        return dataclasses.replace(
            self,
            data=data,
            squared_costs=squared_costs,
            by_next_state=self.by_next_state.add_at(data.place_of(step), arrival, arrives),
            payments=self.payments.add(step).noting(step.valid & self._is_foreign(space, step)),
            squared_norm=jnp.where(step.valid, seen, self.squared_norm),
            novelty=self.novelty.add(novelty, step.valid),
        )

    def _is_foreign(self, space: Space, step: Transition) -> Array:
        """Whether the plan prefers another action, at a time when none is taken at random."""
        q_values = self.q_values(space, step.state)
        is_other = space.action_mask(step.state) & (jnp.arange(len(q_values)) != step.action)
        is_worse = q_values[step.action] > jnp.where(is_other, q_values, jnp.inf).min()
        return is_worse & (self.payments.escape_chance(space.dim) == 0)

    def status(self) -> Array:
        return first_failure(self.data.status(), Status.NOT_FINITE.when(~self.finite))

    def diagnostics(self) -> dict[str, Array]:
        bound = jnp.maximum(self.estimates.value_bound, self.payments.unit)
        return {"final_bound": bound, "unsettled_plans": self.unsettled, **self.data.diagnostics()}


def _squared_norm(features: Array, mask: Array) -> Array:
    return jnp.where(mask, fold(jnp.add, features**2, axis=-1), 0).max()


def _seen(space: Space, squared_norm: Array, state: State) -> Array:
    """`squared_norm`, raised to the largest ‖φ‖² of `state`. A finite space's is known at once."""
    if isinstance(space, FiniteSpace):
        return squared_norm
    own = _squared_norm(space.compact(state).T, space.action_mask(state))
    return jnp.maximum(squared_norm, own)
