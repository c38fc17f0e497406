"""What the forms of the regression share."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, Self

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._loops import once
from jaxssp._core._numerics import fold
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._base import Transition
from jaxssp.agents.blocks._regression import Estimate, Regression
from jaxssp.envs._spaces import State

Bonus = Scalar | Callable[[Array], Array]
"""β, for a bonus of β · width; or else the bonus as a function of the widths."""

OfState = Callable[[Array, Array], Array]
"""A function of a state's features [A, d] and its action mask [A]."""


def bonuses_for(bonus: Bonus, widths: Array) -> Array:
    return bonus(widths) if callable(bonus) else bonus * widths


@dataclasses.dataclass(frozen=True)
class Backup:
    """The Bellman backup G, which maps a fit's parameters to those regressed on c + V(s').

    Here V = [min_a φᵀw − bonus · width]_[0, ceiling], for the w of the given parameters.
    """

    apply: Callable[[Array], Array]
    values: Callable[[Array], Array]
    """[n] V at each next state that the sums keep."""
    linearize: Callable[[Array], tuple[Array, Array]] | None = None
    """Gives G and its Jacobian [d, d]. It is None for one-hot features, whose d is too large."""

    def __post_init__(self) -> None:
        for name, function in vars(self).items():
            if function is not None:
                object.__setattr__(self, name, usual_promotion(function))


@usual_promotion
class Fit(abc.ABC):
    """A frozen regression. Its *parameters* are a vector that determines w.

    They are w itself, or with one-hot features the values V that w was fitted to.
    """

    @abc.abstractmethod
    def constant(self, value: Scalar) -> Array:
        """The parameters for a V that equals `value` everywhere but at the goal."""

    @abc.abstractmethod
    def weights(self, parameters: Array) -> Array:
        """[d] w."""

    @abc.abstractmethod
    def predict(self, space: Any, parameters: Array, state: State) -> Array:
        """[A] φ(state, ·)ᵀw."""

    def linear(self, space: Any, weights: Array, state: State) -> Array:
        """[A] φ(state, ·)ᵀw for any `weights` [d], such as those of `Ridge.regress`."""
        return space.structure.predict(weights, space.compact(state))

    @abc.abstractmethod
    def width(self, space: Any, state: State) -> Array:
        """[A] ‖φ(state, ·)‖_{Λ⁻¹}."""

    def width_of(self, phi: Array) -> Array:
        """[] ‖φ‖_{Λ⁻¹} of any vector [d]."""
        raise NotImplementedError

    @abc.abstractmethod
    def distance(self, parameters: Array, others: Array | None) -> Array:
        """‖w − w'‖_Λ, where None stands for w' = 0."""

    @abc.abstractmethod
    def perturbed(self, key: Array, scale: Scalar) -> "Fit":
        """The same fit, with one draw of N(0, scale² Λ⁻¹) added to each w that it gives."""

    @abc.abstractmethod
    def is_finite(self) -> Array:
        """[] False if Λ could not be factored."""

    def novelty(self, space: Any, step: Transition) -> Array:
        """[] ‖φ‖²_{Λ⁻¹} of a step. Steps whose sum is x multiply det Λ by between 1 + x and eˣ."""
        return self.width(space, step.state)[step.action] ** 2


@usual_promotion
class Ridge(abc.ABC):
    """The sums over the history, from `ridge`. They are compensated, so float32 does not drift."""

    goal: Array | None = None  # [] int32: see `toward`.

    @abc.abstractmethod
    def add(self, space: Any, step: Transition, weight: Scalar = 1.0) -> "Ridge":
        """Add a step with the weight ω ≥ 0. If it is not `valid`, the sums stay as they are."""

    @abc.abstractmethod
    def fit(self, space: Any, regularizer: Scalar) -> Fit:
        """The regression on the steps so far, with λ = `regularizer`."""

    def toward(self, goal: Array) -> "Ridge":
        """The same sums, on a finite problem whose goal is one of its states, and may change.

        From then on a step to the goal is summed by its `next_state`, like any other. `fit` takes
        every step that ever led to `goal` for an end.
        """
        raise ValueError("sums can serve many goals only on up to buffer_size numbered states")

    def short_of_goal(self, by_place: Array) -> Array:
        """`by_place` [n, ...], with zeros for the next state that is the goal for now."""
        if self.goal is None:
            return by_place
        return by_place.at[self.goal].set(0, wrap_negative_indices=False, mode="drop")

    def blank_fit(self, space: Any) -> Fit:
        """Zeros in the shape of a fit, to stand in until the first plan."""
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(self.fit, space, 1.0))

    @abc.abstractmethod
    def backup(self, space: Any, fit: Any, bonus: Bonus, ceiling: Scalar) -> Backup:
        """G for `fit`, which was made from these sums, with V ≤ `ceiling`.

        `bonus` is β, for a bonus of β · width, or else a function from widths to bonuses.
        """

    def regress(self, space: Any, fit: Fit, target: Array | OfState) -> Array:
        """[d] Λ⁻¹ Σ ω φ f(s'): the weights that predict a function f of the next state.

        The cost has no part in the target, and f is 0 at the goal.

        Args:
            space: The space that the sums were made for.
            fit: The result of `Ridge.fit` on these sums.
            target: [n] f at each next state that the sums keep, such as `backup.values(w) ** 2`.
                Or `target(features, mask)`, which is f of a state with those features [A, d] and
                that action mask [A].
        """
        values = self._at_next_states(space, target) if callable(target) else jnp.asarray(target)
        chex.assert_shape(values, (self.num_places(space),))
        return self._regress(fit, values)

    def _at_next_states(self, space: Any, function: OfState) -> Array:
        def at(state: Array) -> Array:
            return function(space.features(state), space.action_mask(state))

        return jax.lax.map(at, jnp.arange(space.num_states), batch_size=64)

    def _regress(self, fit: Any, values: Array) -> Array:
        raise NotImplementedError

    def num_places(self, space: Any) -> int:
        """n: how many next states the sums keep, which is the length of `Backup.values`."""
        return space.num_states

    def place_of(self, step: Transition) -> Array:
        """[] The index in `Backup.values` of the next state of `step`, the last step added."""
        return step.next_state

    def diagnostics(self) -> dict[str, Array]:
        """Numbers for an agent to report."""
        return {}

    def status(self) -> Array:
        """[] A `Status` code: not 0 once a buffer or a pair's slots are full."""
        return jnp.int32(0)

    def grow(self) -> "Ridge":
        """The same statistics, with twice the room if room is limited."""
        return self


def clipped_minimum(q_values: Array, ceiling: Scalar) -> Array:
    """The minimum over the first axis, clipped to [0, ceiling]."""
    return jnp.clip(fold(jnp.minimum, q_values), 0, ceiling)


def unclipped_greedy(q_values: Array, ceiling: Scalar) -> Array:
    """[A, n] bool: marks each state's first greedy action, unless V is clipped there.

    The φ of the marked action is ∂V/∂w, so the backup's Jacobian is built from this.
    """
    q_values, actions = once(q_values), jnp.arange(len(q_values))[:, None]
    least = fold(jnp.minimum, q_values)
    greedy = fold(jnp.minimum, jnp.where(q_values > least, len(q_values), actions))
    return (actions == greedy) & (least > 0) & (least < ceiling)


def with_cost(
    regression: Regression, space: Any, step: Transition, weight: Scalar
) -> tuple[Regression, Array]:
    """Add `step` to the regression of costs on features. Returns that, and the step's ω φ [d]."""
    structure, compact = space.structure, space.compact(step.state)
    phi, block = structure.in_block(compact, step.action)
    regression = regression.add(phi, step.cost, weight=weight, block=block, valid=step.valid)
    return regression, weight * structure.expanded(compact)[step.action]


@pytree
class WeightFit(Fit):
    """A fit whose parameters are the weights w themselves."""

    estimate: Estimate  # The regression of the costs alone: its weights are w for V = 0.

    def weights(self, parameters: Array) -> Array:
        return parameters

    def predict(self, space: Any, parameters: Array, state: State) -> Array:
        return self.linear(space, parameters, state)

    def width_of(self, phi: Array) -> Array:
        return self.estimate.width(phi)

    def distance(self, parameters: Array, others: Array | None) -> Array:
        return self.estimate.norm(parameters if others is None else parameters - others)

    def perturbed(self, key: Array, scale: Scalar) -> Self:
        weights = self.estimate.weights + scale * self.estimate.noise(key)
        return dataclasses.replace(
            self, estimate=dataclasses.replace(self.estimate, weights=weights)
        )

    def is_finite(self) -> Array:
        return self.estimate.is_finite()
