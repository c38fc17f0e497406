"""The horizon-free algorithm of Chen, Jain and Luo (2022)."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, TypeGuard

import jax.numpy as jnp
from jax import Array

from jaxssp._core._arguments import format_count, integer, positive, real
from jaxssp._core._loops import varying, while_any_lane
from jaxssp._core._pages import GROWING_CAPACITY
from jaxssp._core._status import Status
from jaxssp._core._tree import Scalar, pytree, static
from jaxssp.agents._base import Agent, Transition
from jaxssp.agents._horizon_free._confidence_set import ConfidenceSet, information, num_directions
from jaxssp.agents._horizon_free._counted import CountedSet
from jaxssp.agents._horizon_free._optimistic_search import (
    Actions,
    Candidate,
    gradient_search,
    grid_search,
    net_side,
)
from jaxssp.agents._horizon_free._sampled import SampledSet, Samples
from jaxssp.agents._settings import Confidence, optional, probability, setting
from jaxssp.agents.blocks import (
    Counts,
    LinearRule,
    Sum,
    first_failure,
    fold,
    least_index,
    once,
    select,
)
from jaxssp.envs._spaces import FiniteSpace, Space, State

MAX_NET = 2**24
MAX_COUNTS = 2**24
MAX_DIM = 256
_MAX_DOUBLINGS = 40
_MAX_BOUND = 2.0**_MAX_DOUBLINGS
_THOROUGHNESS = 2
_SAMPLED_REUSE = 4  # A plan from samples is slow, so it is kept this many times as long.
_CAUSES = ("episode", "doubling", "overestimate")


@pytree
class PlanReuse:
    """What decides whether a new episode may keep the last plan. See the setting `refresh`."""

    steps: Array  # [] The steps left until the plan is too old to keep.
    features: Array  # [A, d] The features of the state that the plan was made for.


@pytree
class _Memory:
    history: Counts | Samples
    weights: Array  # [d] w, in units of the cost scale.
    bound: Array  # [] B, in the same units.
    directions: Array  # [d, directions] The directions u of the last plan.
    capacity: Sum  # [directions] How much more each Φ(u) may grow before it counts as doubled.
    cause: Array  # [] int32: why the next plan is due, as an index into _CAUSES.
    updates: Array  # [3] int32: plans by cause.
    infeasible: Array  # [] int32: plans that found no point of the set.
    streak: Array  # [] int32: infeasible plans in a row.
    worst_violation: Array  # []
    reuse: PlanReuse | None  # None unless `refresh` is in use.


@pytree
class _Attempt:
    found: Candidate
    bound: Array  # [] B for the next attempt.
    is_due: Array  # [] bool: another attempt is needed.
    number: Array  # [] int32: attempts so far, which all lanes share.


@pytree
class HorizonFree(Agent):
    """See `horizon_free`."""

    cost_scale: float = setting(positive)
    bonus_scale: float = setting(positive)
    confidence: Confidence = setting(static=True)
    replan: Literal["episode", "doubling"] = setting(static=True)
    solver: Literal["gradient", "grid"] = setting(static=True)
    search_steps: int = setting(integer, static=True)
    resolution: float = setting(positive, static=True)
    iota: float | None = setting(optional(positive))
    doubling_factor: float | None = setting(
        optional(functools.partial(real, low=1, exclusive=True))
    )
    first_bound: float = setting(positive)
    radius: float = setting(positive, static=True)
    max_pairs: int = setting(integer, static=True)
    patience: int = setting(integer)
    epsilon_scale: Scalar = setting(optional(positive), default=None)
    delta: float = setting(probability)
    refresh: float | None = setting(optional(real))
    cost_floor: float = setting(real)
    max_counts: int = setting(functools.partial(integer, low=0, high=MAX_COUNTS), static=True)
    buffer_size: int = setting(integer, static=True)
    name: str = static(default="horizon-free")

    skips_padding: ClassVar[bool] = True
    max_cpu_lanes: ClassVar[int] = 16

    def _consequences(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        after = self._fields() | dict(changes)
        if after["confidence"] == "theory" and after["iota"] is after["epsilon_scale"] is None:
            raise ValueError("the theoretical ι needs c_min and num_episodes: build the agent anew")
        if "cost_scale" not in changes or "epsilon_scale" in changes or self.epsilon_scale is None:
            return {}
        return {"epsilon_scale": self.epsilon_scale * self.cost_scale / changes["cost_scale"]}

    def init(self, space: Space) -> _Memory:
        self._require_supported(space)
        history: Counts | Samples = Samples.empty(space, self.buffer_size)
        if self.keeps_counts(space):
            history = Counts.empty(space, space.num_states)
        count = num_directions(space.dim, self.num_pairs(space))
        zero = jnp.int32(0)
        reuse = PlanReuse(jnp.zeros(()), jnp.zeros((space.num_actions, space.dim)))
        return _Memory(
            history=history,
            weights=jnp.zeros(space.dim),
            bound=jnp.asarray(self.first_bound, float),
            directions=jnp.zeros((space.dim, count)),
            capacity=Sum.zeros(count),
            cause=zero,
            updates=jnp.zeros(len(_CAUSES), jnp.int32),
            infeasible=zero,
            streak=zero,
            worst_violation=jnp.zeros(()),
            reuse=None if self.refresh is None or self.replan != "episode" else reuse,
        )

    def keeps_counts(self, space: Space) -> TypeGuard[FiniteSpace]:
        if not isinstance(space, FiniteSpace) or space.has_random_costs:
            return False
        return space.num_states * space.num_actions * (space.num_states + 1) <= self.max_counts

    def cpu_lanes(self, space: Space) -> int:
        """1 where every step is kept, as one seed's plan then fills a core and others wait."""
        return self.max_cpu_lanes if self.keeps_counts(space) else 1

    def num_pairs(self, space: Space) -> int:
        """How many pairs lend the set a direction."""
        if not isinstance(space, FiniteSpace):
            return self.max_pairs
        return min(self.max_pairs, space.num_states * space.num_actions)

    def _require_supported(self, space: Space) -> None:
        if space.dim > MAX_DIM:
            raise ValueError(
                f"{self.name} needs d ≤ {MAX_DIM}, and this problem has {space.dim:,}: use fewer "
                "features, or lsvi-adaptive"
            )
        points = net_side(space.dim, self.radius, self.resolution) ** space.dim
        if self.solver == "grid" and (space.dim > 3 or points > MAX_NET):
            raise ValueError(
                f"the net for d = {space.dim} at resolution {self.resolution:g} has "
                f"{format_count(points)} points, and the grid solver takes {MAX_NET:,} with d ≤ 3: "
                "use a coarser resolution, or solver='gradient'"
            )

    def _confidence_set(
        self, space: Any, memory: _Memory, here: Actions, bound: Scalar
    ) -> ConfidenceSet:
        """Ω(·, `bound`) for the history in `memory`, in units of the cost scale."""
        history = memory.history
        rest = (self.num_pairs(space), self.cost_scale, self.cost_floor)
        if isinstance(history, Samples):
            return self._sized(SampledSet.of(history, here.features.T, *rest), bound)
        return self._sized(CountedSet.of(space, history, *rest), bound)

    def _sized(self, omega: ConfidenceSet, bound: Scalar) -> ConfidenceSet:
        count, dim = omega.directions.shape
        iota: Scalar = self.iota
        if iota is None and self.confidence == "practical":
            iota = 1.75 * math.log(count)
        elif iota is None:
            epsilon = self.epsilon_scale / (150.0 * dim**3)
            events = 48 * dim * bound * (omega.steps + 1) / (epsilon * self.delta)
            iota = 2**11 * dim * jnp.log(events)
        radius = self.radius * math.sqrt(dim) * jnp.maximum(bound, 1)  # Q* holds a step's cost.
        return dataclasses.replace(omega, bound=bound, iota=self.bonus_scale * iota, radius=radius)

    def _search(
        self, omega: ConfidenceSet, here: Actions, previous: Array, steps: Scalar
    ) -> Candidate:
        """The solver's answer to argmin over w in `omega` of V_w(s)."""
        if self.solver == "grid":
            side = net_side(len(previous), self.radius, self.resolution)
            return grid_search(omega, here, self.resolution, side)
        return gradient_search(omega, here, previous, steps)

    def plan(self, space: Space, memory: _Memory, key: Array, state: State) -> _Memory:
        here = Actions.at(space, state)
        omega = self._confidence_set(space, memory, here, memory.bound)

        def attempt(last: _Attempt) -> _Attempt:
            # A quick search that finds no point, or none low enough, is repeated with more steps.
            is_quick = (last.number % 2 == 0) & (self.solver == "gradient")
            steps = self.search_steps * jnp.where(is_quick, 1, _THOROUGHNESS)
            found = self._search(self._sized(omega, last.bound), here, last.found.weights, steps)
            # While B is too small the set may be empty, so its nearest point counts as well.
            is_inside, is_high = found.violation <= 0, found.value > last.bound
            doubles = is_high & ~is_quick & (last.bound < _MAX_BOUND)
            outcome = found, jnp.where(doubles, 2, 1) * last.bound
            found, bound = select(last.is_due, outcome, (last.found, last.bound))
            is_due = last.is_due & (doubles | (is_quick & (is_high | ~is_inside)))
            return _Attempt(found, bound, is_due, last.number + 1)

        unset = Candidate(memory.weights, jnp.zeros(()), jnp.zeros(()))
        first = _Attempt(unset, memory.bound, jnp.bool_(True), jnp.int32(0))
        last = while_any_lane(lambda last: last.is_due, attempt, varying(first, omega, here))
        bound, found, directions = last.bound, last.found, omega.directions

        factor = self.doubling_factor
        if factor is None:
            factor = 2.0 if self.confidence == "practical" else 8.0 * space.dim**2
        statistic = omega.statistics()
        infeasible = ~(found.violation <= 0)
        reuse = memory.reuse
        if reuse is not None and self.refresh is not None:
            lasts = jnp.where(infeasible, 0, self.refresh * omega.steps)
            if isinstance(memory.history, Samples):  # Only a plan for a start serves other starts.
                lasts = jnp.where(memory.cause == 0, _SAMPLED_REUSE * lasts, 0)
            reuse = PlanReuse(lasts, here.features)
        return dataclasses.replace(
            memory,
            weights=found.weights,
            bound=bound,
            directions=directions.T,
            capacity=Sum((factor - 1) * statistic, jnp.zeros_like(statistic)),
            updates=memory.updates.at[memory.cause].add(1),
            infeasible=memory.infeasible + infeasible,
            streak=jnp.where(infeasible, memory.streak + 1, 0),
            worst_violation=jnp.maximum(memory.worst_violation, found.violation),
            reuse=reuse,
        )

    def q_values(self, space: Space, memory: _Memory, state: State) -> Array:
        return self.cost_scale * self._unit_q_values(space, memory, state)

    def _unit_q_values(self, space: Space, memory: _Memory, state: State) -> Array:
        q_values = fold(jnp.add, (space.features(state) * memory.weights).T)
        return jnp.where(space.action_mask(state), q_values, jnp.inf)

    def act(self, space: Space, memory: _Memory, key: Array, state: State) -> Array:
        return least_index(self._unit_q_values(space, memory, state), space.action_mask(state))

    def frozen_rule(self, space: Space, memory: _Memory, bonus: bool) -> LinearRule:
        """The weights of the last plan. A fresh plan would be optimistic for one state alone."""
        return LinearRule(self.cost_scale * memory.weights)

    def observe(self, space: Space, memory: _Memory, step: Transition) -> tuple[_Memory, Array]:
        phi = space.features(step.state)[step.action]
        capacity = memory.capacity.add(
            -information(fold(jnp.add, phi[:, None] * memory.directions)), step.valid
        )
        new_episode = step.at_goal & (self.replan == "episode")
        reuse = memory.reuse
        if reuse is not None:
            reuse = PlanReuse(reuse.steps - step.valid, reuse.features)
            new_episode &= (reuse.steps < 0) | _is_new_start(space, memory, step.upcoming)
        doubled = once(fold(jnp.minimum, capacity.value) < 0)
        upcoming = fold(jnp.minimum, self._unit_q_values(space, memory, step.upcoming))
        cause = jnp.where(new_episode, 0, jnp.where(doubled, 1, 2)).astype(jnp.int32)
        memory = dataclasses.replace(
            memory,
            history=_with_step(memory.history, space, step),
            reuse=reuse,
            capacity=capacity,
            cause=jnp.where(step.valid, cause, memory.cause),
        )
        return memory, new_episode | doubled | (upcoming >= 2 * memory.bound)

    def grow(self, memory: _Memory) -> _Memory:
        if isinstance(memory.history, Samples):
            return dataclasses.replace(memory, history=memory.history.grow())
        return memory

    def status(self, memory: _Memory) -> Array:
        return first_failure(
            memory.history.status(),
            Status.NOT_FINITE.when(~jnp.isfinite(memory.worst_violation)),
            Status.INFEASIBLE.when(memory.streak >= self.patience),
            Status.ITERATION_LIMIT.when(memory.bound >= _MAX_BOUND),
        )

    def diagnostics(self, memory: _Memory) -> dict[str, Array]:
        return {
            **{f"{cause}_updates": memory.updates[i] for i, cause in enumerate(_CAUSES)},
            "infeasible_plans": memory.infeasible,
            "worst_violation": memory.worst_violation,
            "final_bound": memory.bound * self.cost_scale,
        }


def _with_step(history: Counts | Samples, space: Space, step: Transition) -> Counts | Samples:
    return history.add(step) if isinstance(history, Counts) else history.add(space, step)


def _is_new_start(space: Space, memory: _Memory, state: State) -> Array:
    """Whether `state` has other features than the state that the last plan was made for.

    Always False where every step is kept: those plans grow too slow to repeat for each new start.
    """
    if isinstance(memory.history, Samples) or memory.reuse is None:
        return jnp.bool_(False)
    return (Actions.at(space, state).features != memory.reuse.features).any()


def horizon_free(
    *,
    c_min: float | None = None,
    num_episodes: int | None = None,
    cost_scale: float = 1.0,
    bonus_scale: float = 1.0,
    confidence: Confidence = "practical",
    replan: Literal["episode", "doubling"] = "episode",
    solver: Literal["gradient", "grid"] = "gradient",
    search_steps: int = 20,
    resolution: float = 0.125,
    iota: float | None = None,
    doubling_factor: float | None = None,
    first_bound: float = 1.0,
    radius: float = 3.0,
    max_pairs: int = 32,
    patience: int = 50,
    delta: float = 0.05,
    refresh: float | None = 0.04,
    cost_floor: float = 0.0,
    max_counts: int = MAX_COUNTS,
    buffer_size: int = GROWING_CAPACITY,
) -> Agent:
    """The horizon-free algorithm (Chen, Jain and Luo 2022): regret Õ(√(d⁷ B*² K)), told no B*, T*.

    It plays argmin_a φ(s, a)ᵀw, and updates w when an episode starts, when a statistic has doubled,
    or when V_w(s) = 2B. An update takes the w of least V_w(s) in a variance-aware confidence set
    that has w on both sides, and doubles B, from 1, for as long as that value exceeds B.

    The set is tested in finitely many directions and searched approximately, so the bound is not
    guaranteed. If no point of the set is found, the point of least violation stands in for it, and
    a plan that ends on such a point counts as infeasible.

    Args:
        c_min: The least cost, for the theoretical ι.
        num_episodes: K, for the theoretical ι.
        cost_scale: The unit of cost: the largest cost.
        bonus_scale: Multiplies ι.
        confidence: "practical" is ι = 1.75 ln(directions), and a doubling factor of 2. "theory" is
            of the theoretical order: ι = 2¹¹ d ln(48 d B t / (εδ)) with ε = c_min / (150 d³ K), and
            a factor of 8d². It excludes nothing for over 10⁵ steps.
        replan: "doubling" skips the update at the start of an episode.
        solver: "gradient" runs Adam from several starts. "grid" tries a whole net, for d ≤ 3.
        search_steps: Adam's steps from each start. Twice as many are taken before B doubles or a
            plan counts as infeasible.
        resolution: The net's spacing, as a share of max(B, 1).
        iota: ι, in place of the formula.
        doubling_factor: The growth of Φ(u) = 1 + Σ x φᵀu that counts as doubling.
        first_bound: B at first, as a share of `cost_scale`. The set's width follows B, so lower it
            where B* is far below the largest cost. It must still cover any noise in the costs.
        radius: The set lies in the ball of radius `radius` · √d max(B, 1).
        max_pairs: The most pairs that lend the set a direction Λ⁻¹φ(s, a).
        patience: This many infeasible plans in a row end the run with `Status.INFEASIBLE`.
        delta: δ, for the theoretical ι.
        refresh: An episode's start keeps the last plan until the history has grown by this share,
            since the same set would give the same point. Where every step is kept, it is four times
            this share. None plans at every start.
        cost_floor: As for `eb_ssp`.
        max_counts: A finite problem with fixed costs is kept as counts if S·A·(S + 1) is at most
            this. Otherwise every step is kept, and a plan's time follows their number.
        buffer_size: The steps for which there is room at first. `sweep` adds room as it is needed.
    """
    agent = HorizonFree.from_settings(locals())
    if agent.confidence == "practical" or agent.iota is not None:
        return agent
    if not c_min or num_episodes is None:
        raise ValueError("the theoretical ι of horizon-free needs c_min > 0 and num_episodes")
    least = positive("c_min", c_min) / agent.cost_scale
    return agent.replace(epsilon_scale=least / integer("num_episodes", num_episodes))
