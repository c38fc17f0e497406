"""How a frozen agent's rule is played on a problem, which may list its states in another order."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._identity import has_own_code
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tree import in_default_float, pytree
from jaxssp.agents._goal_rule import GoalTable
from jaxssp.agents._origin import Origin, Position
from jaxssp.agents._rules import Rule, TableRule
from jaxssp.envs._features._older import OLDER_SIZES, check_features_as_stored
from jaxssp.envs._goals._spaces import ListedGoals
from jaxssp.envs._spaces import FiniteSpace, Space, State


@pytree
class Policy:
    """A rule, with what it was learned on. Its methods use the numbering of the space given."""

    rule: Rule
    origin: Origin | None  # None if it was stored by jaxssp 0.3.

    @classmethod
    def learned_in(cls, space: Space, rule: Rule) -> Self:
        if isinstance(rule, TableRule | GoalTable):
            return cls(rule, Origin.of(_without_goals(space, rule), is_table=True))
        return cls(rule, compiled_unless_own(_origin_of_features, space))

    def _position(self, space: Space, state: State) -> Position:
        if self.origin is None:
            return Position(space, state, space.action_mask(state), None)
        if not isinstance(self.rule, GoalTable):
            return self.origin.position(space, state)
        space = _without_goals(space, self.rule)
        own, goal = (self.origin.position(space, state[part]) for part in ("state", "goal"))
        return own._replace(state={"state": own.state, "goal": goal.state})

    def choice(self, space: Space, key: Array, state: State) -> Array:
        """See `Rule.choice`."""
        own = self._position(space, state)
        choice = self.rule.choice(own.space, key, own.state, own.mask)
        if own.slots is None:
            return choice
        is_lost = ~own.mask.any() & space.action_mask(state).any()
        if choice.ndim:
            return jnp.where(is_lost, jnp.nan, _in_order(choice, own, space, 0))
        return jnp.where(is_lost | (choice < 0), -1, jnp.maximum(own.slots[choice], 0))

    def q_values(self, space: Space, state: State) -> Array:
        own = self._position(space, state)
        return _in_order(self.rule.q_values(own.space, own.state, own.mask), own, space, jnp.inf)

    def is_finite(self, space: Space, state: State) -> Array:
        """See `Rule.is_finite`."""
        return self.rule.is_finite(*self._position(space, state)[:3])

    def fits(self, space: Space) -> Array:
        """[] Whether `space` has the features and states that the rule was learned on.

        Where the answer is no, and neither is traced, it raises ValueError instead.
        """
        origin, whole, space = self.origin, space, _without_goals(space, self.rule)
        if wanted := self.rule.misfit(space if origin is None else origin.space_for(space)):
            raise ValueError(
                f"this policy is for {wanted}, and the problem has {space.num_actions} actions and "
                f"d = {space.dim:,}. A stack of policies needs jax.vmap"
                + f". {OLDER_SIZES}"
                * (origin is None)
            )
        if origin is None and not isinstance(self.rule, TableRule):
            check_features_as_stored(space, "policy")
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((self, space))):
            if origin is None:
                return jnp.bool_(True)
            return (origin.differing(space) == 0) & ~origin.is_renumbered(space)
        with jax.core.eval_context():
            if origin is not None:
                _require_values(origin, space)
            if isinstance(whole, ListedGoals) and isinstance(self.rule, GoalTable):
                self._require_goals(whole, self.rule)
            elif isinstance(self.rule, TableRule) or (origin and origin.reordering(space)):
                self._require_actions(space)
            return jnp.bool_(True)

    def _require_actions(self, space: Any) -> None:
        if (is_stuck := np.asarray(compiled_unless_own(_is_stuck, self, space))).any():
            name = _name_of(space, int(is_stuck.argmax()))
            raise ValueError(f"this policy knows none of the actions that state {name!r} has")

    def _require_goals(self, space: ListedGoals, rule: GoalTable) -> None:
        goals = np.asarray(space.goals)
        order = self.origin and self.origin.reordering(space.base)
        if (is_new := np.asarray(rule.rows)[order[0][goals] if order else goals] < 0).any():
            raise ValueError(
                f"this policy has no plan for the goal {_name_of(space.base, goals[is_new][0])!r}: "
                "list it among the goals or the held-out ones of the problem that is learned"
            )


def _name_of(space: FiniteSpace, state: int) -> str | int:
    return space._labels.decoded()[0][state] if space._labels else int(state)


def _without_goals(space: Space, rule: Rule) -> Space:
    """The space in which `rule` numbers its states."""
    if not isinstance(rule, GoalTable):
        return space
    if not isinstance(space, ListedGoals):
        raise ValueError("this policy takes a goal, so it needs a finite problem from with_goals")
    return space.base


def compiled_unless_own(jitted: Any, *arguments: Any) -> Any:
    """Call a jitted function; uncompiled for users' own classes, whose globals may have changed."""
    return (jitted.__wrapped__ if has_own_code(arguments) else jitted)(*arguments)


def _require_values(origin: Origin, space: Space) -> None:
    if origin.is_renumbered(space):
        fault = "another map, or for states that have other names"
    elif differing := compiled_unless_own(_differing, origin, space):
        fault = (
            "features of the same size, but with other values: they differ at "
            f"{differing} of the states that it keeps"
        )
    else:
        return
    raise ValueError(
        f"this policy is for {fault}. Build the problem as it was, or say that you mean it with "
        "policy.moved_to(env.space)"
    )


@jax.jit
def _origin_of_features(space: Space) -> Origin:
    return Origin.of(in_default_float(space), is_table=False)


@jax.jit
def _differing(origin: Origin, space: Space) -> Array:
    return origin.differing(in_default_float(space))


@jax.jit
@usual_promotion
def _is_stuck(policy: Policy, space: FiniteSpace) -> Array:
    """[S] Whether the policy has no choice among a state's actions."""
    states, key = jnp.arange(space.num_states), jax.random.key(0)
    choices = jax.vmap(lambda state: policy.choice(space, key, state))(states)
    return choices < 0 if choices.ndim == 1 else jnp.isnan(choices).any(axis=1)


def _in_order(values: Array, own: Position, space: Space, blank: float) -> Array:
    """[A] Numbers for the policy's actions, in the numbering of `space`."""
    if own.slots is None:
        return values
    return jnp.full(space.num_actions + 1, blank, values.dtype).at[own.slots].set(values)[:-1]
