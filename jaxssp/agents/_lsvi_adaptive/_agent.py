"""The agent's settings, and which of its two ways of learning suits a space."""

from typing import Any, ClassVar, Literal

import jax.numpy as jnp
from jax import Array

from jaxssp._core._arguments import positive, real
from jaxssp._core._numerics import least_index
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._status import Status, first_failure
from jaxssp._core._tree import Scalar, pytree, static
from jaxssp.agents import _shared_settings as shared
from jaxssp.agents._base import (
    Agent,
    Memory,
    Transition,
    greedy_policy,
    require_few_features,
    sometimes_random,
)
from jaxssp.agents._lsvi_adaptive._least_squares import LeastSquares
from jaxssp.agents._lsvi_adaptive._payments import Payments
from jaxssp.agents._lsvi_adaptive._replay import STRETCH, Replay
from jaxssp.agents._rules import Rule
from jaxssp.agents._settings import optional, setting, takes, word
from jaxssp.agents._weight_rules import Linear
from jaxssp.envs._features._structures import Copies, Dense, OneHot
from jaxssp.envs._spaces import Space, State

MAX_BLOCK = 2048
NEWTON_UP_TO = 32
REPLAY_PAST = 64

_Memory = LeastSquares | Replay


@pytree
@usual_promotion
class LsviAdaptive(Agent, shared.Storage):
    """See `lsvi_adaptive`."""

    planner: Literal["auto", "newton", "backups", "replay"] = word(
        "auto",
        '"auto" is "replay" where each action copies the features of a state and d > 64, "newton" '
        'for features of pairs with d ≤ 32, and "backups" for all others. Replay keeps up to '
        "`buffer_size` steps, and uses no other setting.",
    )
    exploration: Literal["bonus", "thompson"] = word(
        "bonus",
        '"thompson" adds a draw of N(0, (2 m c₁ σ)² Λ⁻¹) to w, once a plan, in place of the '
        "bonus's first term.",
    )
    bonus_scale: float = setting(1.0, real, "Multiplies both terms.")
    noise_factor: float = setting(
        0.7, real, "c₁. Below it, typical regret falls and more seeds lock on to a wrong action."
    )
    range_factor: float = setting(0.3, real, "c₂.")
    regularizer: float = setting(
        0.1,
        positive,
        "The first λ, as a multiple of the largest ‖φ‖² seen. By k = d² it has grown tenfold.",
    )
    replan_after: float | None = setting(
        None, optional(positive), "By default d / 64, kept between 0.25 and 3.2."
    )
    merge_radius: float = setting(
        0.1,
        positive,
        "A kept next state joins one whose features differ from its own by at most this share of "
        "their norm.",
    )
    name: str = static(default="lsvi-adaptive")

    skips_padding: ClassVar[bool] = True

    def _planner(self, space: Space) -> str:
        structure = space.structure
        if self.planner != "auto":
            return self.planner
        has_many_copies = isinstance(structure, Copies) and space.dim > REPLAY_PAST
        if has_many_copies and self.exploration == "bonus":
            return "replay"
        return "newton" if isinstance(structure, Dense) and space.dim <= NEWTON_UP_TO else "backups"

    def _escapes(self, space: Space) -> bool:
        """Whether the features may be too coarse to tell an idle policy from a good one."""
        return self._planner(space) != "newton" and not isinstance(space.structure, OneHot)

    def _work_size(self, space: Any) -> int:
        if self._planner(space) == "replay":
            structure = space.structure
            return STRETCH * (structure.active or structure.size) * space.num_actions
        return space.planning_size

    def _cpu_lanes(self, space: Space) -> int:
        if self._planner(space) != "replay":
            return self.max_cpu_lanes
        return 1 if space.structure.active is None else 8

    def init(self, space: Space) -> _Memory:
        planner, structure = self._planner(space), space.structure
        if planner == "replay" and isinstance(structure, Dense):
            raise ValueError('planner="replay" needs features of states, which each action copies')
        if planner == "newton" and isinstance(structure, OneHot):
            raise ValueError('planner="newton" needs a table of features, and these are one-hot')
        reads_indices = planner == "replay" and structure.active is not None
        if not (reads_indices or isinstance(structure, OneHot)):
            require_few_features(space, self.name, MAX_BLOCK * (structure.blocks or 1))
        if planner == "replay":
            return Replay.empty(space, self.buffer_size)
        return LeastSquares.empty(space, self._empty_sums(space))

    def plan(self, space: Space, memory: _Memory, key: Array, state: State) -> _Memory:
        return memory.plan() if isinstance(memory, Replay) else memory.plan(space, self, key)

    def q_values(self, space: Space, memory: _Memory, state: State) -> Array:
        return jnp.where(space.action_mask(state), memory.q_values(space, state), jnp.inf)

    def act(self, space: Space, memory: _Memory, key: Array, state: State) -> Array:
        mask = space.action_mask(state)
        read = memory.preferences if isinstance(memory, Replay) else memory.q_values
        greedy = least_index(read(space, state), mask)
        if not self._escapes(space):
            return greedy
        return sometimes_random(key, _escape_chance(memory.payments, space.dim), greedy, mask)

    def policy(self, space: Space, memory: Memory, states: State = None) -> Array:
        """The greedy action of a fresh plan in each of `states`; by default, in all of them."""
        return greedy_policy(self, space, memory, states)

    def _rule(self, space: Space, memory: _Memory, bonus: bool) -> Rule:
        if isinstance(memory, Replay):
            return memory.rule()
        if isinstance(space.structure, OneHot):
            return super()._rule(space, memory, bonus)
        planned: LeastSquares = self._planned(space, memory)
        own = planned.bonus
        terms = [-own.surcharge, own.linear, own.quadratic] if bonus else None
        return Linear.of_fit(planned.fit, planned.parameters, terms)

    def _threshold(self, dim: int) -> Scalar:
        return min(max(dim / 64, 0.25), 3.2) if self.replan_after is None else self.replan_after

    def observe(self, space: Space, memory: _Memory, step: Transition) -> tuple[_Memory, Array]:
        if isinstance(memory, Replay):
            replayed = memory.observe(space, step)
            return replayed, replayed.payments.steps >= replayed.model.next_fit
        after = memory.observe(space, step)
        was_blind = (memory.squared_norm == 0) & (after.squared_norm > 0)  # Its plan guessed λ.
        return after, was_blind | (after.novelty.value > self._threshold(space.dim))

    def status(self, memory: _Memory) -> Array:
        broken = Status.NOT_FINITE.when(~memory.finite)
        return broken if isinstance(memory, Replay) else first_failure(memory.data.status(), broken)

    def diagnostics(self, memory: _Memory) -> dict[str, Array]:
        if isinstance(memory, Replay):
            return {
                "final_bound": jnp.maximum(memory.highest_value(), memory.payments.unit),
                "unsettled_plans": jnp.int32(0),
                "anchors": memory.held,  # Each stored state is its own.
                "final_merge_radius": jnp.zeros(()),
            }
        return {
            "final_bound": jnp.maximum(memory.estimates.value_bound, memory.payments.unit),
            "unsettled_plans": memory.unsettled,
            **memory.data.diagnostics(),
        }


def _escape_chance(paid: Payments, dim: int) -> Array:
    """The chance of a random action, which is 0 until an episode is overdue.

    From then on it rises to a half again and again, as a narrow goal needs a steady hand. A length
    that is geometric passes ln k times its mean once in k episodes, so the price is logarithmic.
    """
    episodes, so_far = paid.episodes.astype(float), paid.episode_steps.astype(float)
    earlier = (paid.steps - paid.episode_steps).astype(float)
    usual = jnp.where(episodes > 0, earlier / jnp.maximum(episodes, 1), 4 * dim)
    overdue = so_far / usual - jnp.maximum(jnp.log(episodes + 1), 2)
    return jnp.maximum(overdue, 0) % 2 / 4


@takes(LsviAdaptive)
def lsvi_adaptive(**settings: Any) -> Agent:
    """A linear agent that needs no B*, T*, c_min or K. It has no regret bound.

    It plays the fixed point of LSVI-UCB's backup, with V clipped to [0, 2B]. After k episodes and
    t steps, its bonus is

        m (c₁ σ √ln(e + t) x + c₂ B x²),    x = ‖φ‖_{Λ⁻¹},    m ≈ min(1, √k / d)

    B is the largest value planned, and σ is the residuals' size. Both come from the last plan. It
    plans again, also inside an episode, once Σ x² since the plan passes `replan_after`. On many
    features of states it has no bonus, and replays 16 stored steps after each new one instead.
    Neither the unit of cost nor the scale of the features changes its choices.
    """
    return LsviAdaptive._checked(settings)
