"""How far `lsvi-adaptive` distrusts each action, in replay and on tables.

No constant here has a unit, so neither the unit of cost nor the scale of the features matters.
"""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxssp._core._numerics import or_one
from jaxssp._core._tree import Scalar, pytree
from jaxssp.agents._payments import Payments
from jaxssp.agents.blocks import fold

GAP_SHARE = 0.8  # The weights hold each action's gap to the best one at 1 / (1 − 0.8) of its size.
# That share of every Q rests on the weights of the best-looking action. Play tries that action and
# corrects them, but a log may never do so. Above a half, the weights can then diverge.
GAP_SHARE_ON_LOG = 0.4

NOISE_FACTOR = 0.85
LOTTERY_SHARE = 0.4
JUMP_FACTOR = 0.7
TRIES_FACTOR = 0.7
MATURITY = 7  # The episodes, for each unit of information, at which the bonus has grown to 1.
LUMPINESS_FACTOR = 4

# The penalty's scale, and its least σ in mean costs of a step. Play has tested an agent's own
# choices, and nothing has tested a log's.
CAUTION_AFTER_PLAY = 0.25, 2
CAUTION_AFTER_LOG = 1, 32
UNKNOWN_COST = 4  # What an untried action costs more, in mean costs of an episode.


@pytree
class Estimates:
    """What a model knows of each action in some states. All arrays are [..., A]."""

    widened: Array  # Q, with the gaps between actions widened.
    novelty: Array  # x, in [0, 1]. In a table it is 1 / (1 + n), after n tries.
    cost: Array  # The mean cost of the step.
    variance: Array  # The mean squared error of its target.

    @classmethod
    def of(cls, widened: Array, novelty: Array, costs: Array, squares: Array) -> Self:
        """From fits of the costs and squared errors, which a ridge of 1 has shrunk by 1 − x."""
        novelty = jnp.clip(novelty, 0, 1)
        cost = jnp.maximum(costs, 0) / jnp.maximum(1 - novelty, 1e-3)
        return cls(widened, novelty, cost, jnp.maximum(squares, 0))


@pytree
class Outlook:
    """The sizes of the bonus. A negative `scale` makes it a penalty."""

    scale: Array  # [] G
    logarithm: Array  # [] L = ln(e + k)
    base_variance: Array  # [] Added to that of every action.
    unknown_cost: Array  # [] Added to the widened Q of an action that was never tried.
    gap_share: Array  # [] The part of each gap in the widened Q that is taken off again.

    @classmethod
    def hopeful(cls, payments: Payments, information: Array, bonus_scale: Scalar) -> Self:
        """The outlook of an agent that explores. `information` is Σ x over its steps.

        A full bonus from the start would be paid on every feature of a large problem, so G waits
        until the episodes outnumber what there is to learn. It waits less where a few steps make
        up an episode's cost, since a gamble then has more to win. It never stops growing, so that
        no run of bad luck hides an action for good.
        """
        episodes = payments.episodes.astype(float)
        age = episodes / (information + 1) * (1 + LUMPINESS_FACTOR * payments.lumpiness) / MATURITY
        scale = bonus_scale * jnp.minimum(age, jnp.sqrt(1 + jnp.log(jnp.maximum(age, 1)) / 2))
        zero = jnp.zeros(())
        return cls(scale, jnp.log(jnp.e + episodes), zero, zero, _gap_share(payments))

    @classmethod
    def cautious(cls, payments: Payments) -> Self:
        """The outlook of a policy that will learn no more."""
        sizes = jnp.array(CAUTION_AFTER_LOG, float), jnp.array(CAUTION_AFTER_PLAY, float)
        scale, sigma = jnp.where(payments.is_from_log, *sizes)
        variance = (sigma * payments.per_step) ** 2
        unknown = UNKNOWN_COST * payments.typical_episode
        return cls(-scale, jnp.ones(()), variance, unknown, _gap_share(payments))

    def q_values(self, estimates: Estimates, mask: Array) -> tuple[Array, Array]:
        """[..., A] The estimates of Q, and the same less the bonus, or ∞ outside `mask`."""
        novelty = estimates.novelty
        widened = estimates.widened + self.unknown_cost * novelty**2
        least = fold(jnp.minimum, jnp.where(mask, widened, jnp.inf), axis=-1)[..., None]
        plain = widened - self.gap_share * (widened - least)
        onward = jnp.maximum(plain - estimates.cost, 0)
        bonus = self.bonus(novelty, estimates.cost, onward, estimates.variance)
        return plain, jnp.where(mask, plain - bonus, jnp.inf)

    def bonus(self, novelty: Array, cost: Array, onward: Array, variance: Array) -> Array:
        """The bonus of actions, where `onward` is the mean value of the states that they led to."""
        # An action may be a lottery whose prize, the goal, has not come up yet. A fair one has the
        # variance cost × onward. After n blanks, its chance is hardly more than L / n.
        unseen = onward * jnp.minimum(
            LOTTERY_SHARE * cost, JUMP_FACTOR**2 * self.logarithm * onward * novelty
        )
        # Two or three tries may all have slipped, however cheap the action is. This term fades so
        # fast that all its bonuses together come to a few times `onward`.
        unseen += onward**2 * novelty**3
        variance = NOISE_FACTOR**2 * variance + unseen + self.base_variance
        return self.scale * jnp.sqrt(self.logarithm * novelty * variance)

    def is_neglected(self, estimates: Estimates, mask: Array, bonus_scale: Scalar) -> Array:
        """[] Whether some action has had too few tries for its variance to mean anything."""
        usual = jnp.where(mask, 1 / or_one(estimates.novelty), 0).sum() / mask.sum(dtype=float)
        rarest = jnp.where(mask, estimates.novelty, 0).max()
        tries = TRIES_FACTOR * jnp.maximum(self.scale, bonus_scale) * (jnp.log(2 * usual) - 1)
        return rarest * tries > 1


def _gap_share(payments: Payments) -> Array:
    return jnp.where(payments.is_from_log, GAP_SHARE_ON_LOG, GAP_SHARE).astype(float)
