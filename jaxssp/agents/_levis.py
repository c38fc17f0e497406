"""LEVIS (Min et al. 2022), for linear mixtures. Recalled, not checked against the paper."""

import dataclasses
import functools
from typing import Any, ClassVar, Literal, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._arguments import integer, positive, real
from jaxssp._core._numerics import small_matmul
from jaxssp._core._status import Status
from jaxssp._core._tree import Scalar, pytree, static
from jaxssp.agents._base import Agent, Transition, require_finite
from jaxssp.agents._settings import Confidence, probability, setting
from jaxssp.agents.blocks import (
    Estimate,
    Regression,
    fold,
    inverse_variance,
    least_index,
    matmul,
    once,
    select,
    value_iteration,
)
from jaxssp.envs import _checks
from jaxssp.envs._readers._mixtures import checked_bases
from jaxssp.envs._spaces import Space, State

MAX_BASES = 256
_PRACTICAL_BETA = {"equal": 1.0, "variance": 2.0}  # For "equal", in units of B*.


@pytree
class Mixture:
    """What the agent is told of a linear mixture: all but the weights θ of the bases."""

    bases: Array  # [d, S, A, S] Without the goal, whose value is 0.
    costs: Array  # [S, A]

    def features(self, values: Array) -> Array:
        """[d, S, A] φ_V: the mean of V(s') under each basis."""
        return matmul(self.bases, values)


@pytree
class _Growth:
    """Λ as it is now, in the coordinates in which the last plan's Λ is the identity.

    Its determinant is the factor by which det Λ has grown since that plan.
    """

    inverse: Array  # [d, d] Its eigenvalues stay near 1, so rank-one updates lose nothing.
    determinant: Array  # []

    @classmethod
    def none(cls, dim: int) -> "_Growth":
        return cls(jnp.eye(dim), jnp.ones(()))

    def add(self, vector: Array) -> "_Growth":
        solved = fold(jnp.add, self.inverse * vector, axis=1)
        factor = 1 + fold(jnp.add, solved * vector)
        return _Growth(self.inverse - jnp.outer(solved, solved) / factor, self.determinant * factor)


@pytree
class _Memory:
    """Values and costs here are in units of `cost_scale`."""

    sums: Regression  # Of V(s') on φ_V, each step with the V that was then in force.
    estimate: Estimate  # This and the next five fields are set by each plan.
    beta: Array  # []
    q_values: Array  # [S, A]
    values: Array  # [S] V
    features: Array  # [2, d, S, A] φ_V and φ_{V²}
    planned_at: Array  # [] int32: `time` at the last plan.
    growth: _Growth
    time: Array  # [] int32: t, counted from 1.
    unsettled: Array  # [] int32: plans that used up `max_iterations`.


@pytree
class Levis(Agent):
    """See `levis`."""

    mixture: Mixture
    b_star: float = setting(real)
    cost_scale: float = setting(positive)
    bonus_scale: float = setting(real)
    weighting: Literal["equal", "variance"] = setting(static=True)
    confidence: Confidence = setting(static=True)
    regularizer: float = setting(positive)
    doubling_factor: float = setting(functools.partial(real, low=1, exclusive=True))
    discount_factor: float = setting(functools.partial(real, high=1))
    tolerance_factor: float = setting(real)
    theory_constant: float = setting(positive)
    delta: float = setting(probability)
    least_deviation: float = setting(positive)
    cost_floor: float = setting(real)
    max_iterations: int = setting(integer)
    name: str = static(default="levis")

    skips_padding: ClassVar[bool] = True

    def _validated(self) -> Self:
        if (self.confidence, self.weighting) == ("theory", "variance"):
            raise ValueError("levis has no theoretical β with weighting='variance': drop either")
        return self

    def require_suited(self, env: Any) -> None:
        if (bases := env.bases) is None:  # Without bases, there is nothing to compare.
            return
        pairs = (self.mixture.bases, bases[..., :-1]), (self.mixture.costs, env.costs)
        if not all(own.shape == given.shape and np.allclose(own, given) for own, given in pairs):
            raise ValueError(
                "this levis was told the bases or the costs of another problem: use "
                "agents.make('levis', env)"
            )

    def work_size(self, space: Space) -> int:
        return self.mixture.bases.size

    def init(self, space: Space) -> _Memory:
        shape = require_finite(space, self.name).mask.shape
        dim, *own = self.mixture.bases.shape[:3]
        if tuple(own) != shape:
            raise ValueError(
                f"the bases of {self.name} are for {own[0]:,} states and {own[1]:,} actions, and "
                f"this problem has {shape[0]:,} and {shape[1]:,}"
            )
        blank = jnp.zeros((dim, dim))
        return _Memory(
            sums=Regression.empty(dim),
            estimate=Estimate(blank, blank, jnp.zeros(dim)),
            beta=jnp.zeros(()),
            q_values=jnp.zeros(shape),
            values=jnp.zeros(shape[0]),
            features=jnp.zeros((2, dim, *shape)),
            planned_at=jnp.int32(1),
            growth=_Growth.none(dim),
            time=jnp.int32(1),
            unsettled=jnp.int32(0),
        )

    @property
    def _bound(self) -> Scalar:
        """B*, in units of the cost scale. It is 1 if the best policy is free."""
        return jnp.where(self.b_star > 0, self.b_star / self.cost_scale, 1.0)

    def _beta(self, dim: int, time: Array) -> Scalar:
        if self.confidence == "theory":
            growth = time**2 + time**3 * self._bound**2 / self.regularizer
            logarithm = jnp.log(self.theory_constant * growth / self.delta)
            return self._bound * jnp.sqrt(dim * logarithm) + jnp.sqrt(self.regularizer * dim)
        return _PRACTICAL_BETA[self.weighting] * (self._bound if self.weighting == "equal" else 1.0)

    def plan(self, space: Any, memory: _Memory, key: Array, state: State) -> _Memory:
        mixture, time = self.mixture, memory.time.astype(float)
        estimate, dim = memory.sums.solve(self.regularizer), len(mixture.bases)
        beta = jnp.asarray(self.bonus_scale * self._beta(dim, time), float)
        costs = jnp.maximum(mixture.costs, self.cost_floor) / self.cost_scale
        costs = jnp.where(space.mask, costs, jnp.inf)

        def q_values_for(values: Array) -> Array:
            features = mixture.features(values).reshape(dim, -1)
            widths = jnp.sqrt(fold(jnp.add, small_matmul(estimate.whiten, features) ** 2))
            least = jnp.clip(matmul(estimate.weights, features) - beta * widths, 0, self._bound)
            return costs + (1 - self.discount_factor / time) * least.reshape(costs.shape)

        def least_of(q_values: Array) -> Array:
            return jnp.where(space.mask.any(axis=1), fold(jnp.minimum, q_values, axis=1), 0)

        before, settled = value_iteration(
            lambda values: jnp.maximum(values, least_of(q_values_for(values))),
            jnp.zeros_like(memory.values),
            self.max_iterations,
            self.tolerance_factor / time,
        )
        q_values = q_values_for(before)
        values = least_of(q_values)
        return dataclasses.replace(
            memory,
            estimate=estimate,
            beta=beta,
            q_values=q_values,
            values=values,
            features=jnp.stack([mixture.features(values), mixture.features(values**2)]),
            planned_at=memory.time,
            growth=_Growth.none(dim),
            unsettled=memory.unsettled + ~settled,
        )

    def q_values(self, space: Space, memory: _Memory, state: State) -> Array:
        return jnp.where(
            space.action_mask(state), self.cost_scale * memory.q_values[state], jnp.inf
        )

    def act(self, space: Space, memory: _Memory, key: Array, state: State) -> Array:
        return least_index(memory.q_values[state], space.action_mask(state))

    def observe(self, space: Space, memory: _Memory, step: Transition) -> tuple[_Memory, Array]:
        estimate = memory.estimate
        phi, of_squares = memory.features[:, :, step.state, step.action]
        weight: Scalar = 1.0
        if self.weighting == "variance":
            moments = estimate.predict(phi), estimate.predict(of_squares)
            bonus = memory.beta * estimate.width(phi)
            weight = inverse_variance(*moments, bonus, self._bound, self.least_deviation)
        target = jnp.where(step.at_goal, 0, memory.values[step.next_state])
        whitened = fold(jnp.add, estimate.whiten * phi, axis=1) * jnp.sqrt(weight)
        growth = select(step.valid, once(memory.growth.add(whitened)), memory.growth)
        memory = dataclasses.replace(
            memory,
            sums=memory.sums.add(phi, target, weight=weight, valid=step.valid),
            growth=growth,
            time=memory.time + step.valid,
        )
        is_late = memory.time >= self.doubling_factor * memory.planned_at
        return memory, is_late | (growth.determinant >= self.doubling_factor)

    def status(self, memory: _Memory) -> Array:
        is_finite = memory.estimate.is_finite() & jnp.isfinite(memory.values).all()
        return Status.NOT_FINITE.when(~is_finite)

    def diagnostics(self, memory: _Memory) -> dict[str, Array]:
        return {"unsettled_plans": memory.unsettled}


def levis(
    *,
    bases: Any,
    costs: Any,
    b_star: float,
    cost_scale: float = 1.0,
    bonus_scale: float = 1.0,
    weighting: Literal["equal", "variance"] = "equal",
    confidence: Confidence = "practical",
    regularizer: float = 1.0,
    doubling_factor: float = 2.0,
    discount_factor: float = 1.0,
    tolerance_factor: float = 1.0,
    theory_constant: float = 4.0,
    delta: float = 0.05,
    least_deviation: float = 0.01,
    cost_floor: float = 0.0,
    max_iterations: int = 10_000,
) -> Agent:
    """LEVIS (Min et al. 2022), for a linear mixture: regret Õ(d B*^1.5 √(K / c_min)).

    It regresses V(s') on φ_V(s, a) = Σ P_i(s' | s, a) V(s'). When det Λ or t has doubled, it
    iterates from V = 0, until V moves by at most 1 / t:

        Q = c + (1 − 1/t) [θ̂ᵀφ_V − β ‖φ_V‖_{Λ⁻¹}]_[0, B*],    V ← max(V, min_a Q)

    The paper also keeps θ to the valid transitions, so that V only rises. The ellipsoid alone adds
    optimism, but its iteration can cycle, so here V keeps the larger of its old and new value. The
    algorithm and its constants are recalled, and the default β carries no guarantee.

    Args:
        bases: [d, S, A, S + 1], as for `envs.from_mixture`, with d ≤ 256.
        costs: [S, A].
        b_star: B*, the largest optimal value.
        cost_scale: The unit of cost: the largest cost.
        bonus_scale: Multiplies β.
        weighting: "variance" weighs each step by `blocks.inverse_variance`, after the paper's
            Bernstein variant.
        confidence: "practical" is β = B*, or 2 with weights. "theory", which takes no weights, is β
            = B* √(d ln(`theory_constant` (t² + t³B*² / λ) / δ)) + √(λd).
        regularizer: λ.
        doubling_factor: A plan is due when det Λ or t has grown by this factor.
        discount_factor: The 1 in the discount q = 1 / t.
        tolerance_factor: The 1 in the tolerance 1 / t.
        theory_constant: The constant in the theoretical β.
        delta: δ, the failure probability of the theoretical β.
        least_deviation: The least σ of a weighted step, as a share of B*.
        cost_floor: As for `eb_ssp`.
        max_iterations: Of a plan. One that reaches it is played, and counts as unsettled.
    """
    bases, costs = checked_bases(bases), _checks.numbers("costs", costs)
    integer("the number of bases", len(bases), high=MAX_BASES)
    if costs.shape != bases.shape[1:3]:
        raise ValueError(f"costs must have shape {list(bases.shape[1:3])}, not {list(costs.shape)}")
    costs = np.where(bases.any(axis=(0, 3)), costs, 0)
    if not (np.isfinite(costs) & (costs >= 0)).all():
        raise ValueError("the costs of levis must be finite and at least 0")
    mixture = Mixture(jnp.asarray(bases[..., :-1], float), jnp.asarray(costs, float))
    return Levis.from_settings(locals() | {"mixture": mixture})
