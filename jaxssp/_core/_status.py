"""How a seed's run ended."""

import enum

import jax.numpy as jnp
from jax import Array


class Status(enum.IntEnum):
    """How a seed's run ended. Zero is a complete run; `message` gives the cause and the remedy."""

    COMPLETE = 0
    STEP_LIMIT = 1
    NOT_FINITE = 2
    INVALID_ACTION = 3
    DEAD_END = 4
    HORIZON_OVER_CAPACITY = 5
    SLOTS_FULL = 6
    INFEASIBLE = 7
    ITERATION_LIMIT = 8
    BUFFER_FULL = 9
    OTHER_FEATURES = 10

    @property
    def message(self) -> str:
        return _MESSAGES[self]

    def when(self, condition: Array) -> Array:
        """This code where `condition` holds and `COMPLETE` elsewhere, as an int32 array."""
        return jnp.where(condition, jnp.int32(self), jnp.int32(0))


def explain(code: int) -> str:
    """A code's name, cause and remedy. An agent may have codes of its own."""
    if code not in _MESSAGES:
        return f"status {code}, which is the agent's own"
    return f"{Status(code).name}: {Status(code).message}"


def first_failure(*codes: Array) -> Array:
    """The first code that is not `COMPLETE`."""
    result = jnp.int32(0)
    for code in reversed(codes):
        result = jnp.where(code != 0, code, result).astype(jnp.int32)
    return result


_MESSAGES = {
    Status.COMPLETE: "every episode reached the goal",
    Status.STEP_LIMIT: (
        "the step limit came before the last episode ended; raise max_steps. An agent that is "
        "stuck may need a smaller bonus_scale, finer features of similar sizes, or a small cost on "
        "each step of a free loop"
    ),
    Status.NOT_FINITE: (
        "a cost or a plan was NaN or infinite; scale the features to norm 1 or less, raise "
        "regularizer, lower step_size, or run with JAX_ENABLE_X64=1. From a suite, it may be a "
        "negative cost or an end that is no goal: pass cost= or goal="
    ),
    Status.INVALID_ACTION: "the agent chose an action that its state lacks; respect action_mask",
    Status.DEAD_END: (
        "the agent took an action after which the goal may be out of reach; make that action "
        "unavailable, or give the dead end a way out"
    ),
    Status.HORIZON_OVER_CAPACITY: (
        "the horizon is below 1 or above the agent's capacity; build the agent with a larger "
        "max_horizon"
    ),
    Status.INFEASIBLE: (
        "many plans in a row found no point of the confidence set; raise bonus_scale, radius or "
        "search_steps, refine the net, or check that the problem is linear in its features"
    ),
    Status.ITERATION_LIMIT: (
        "a planner did not settle within its limit; raise bonus_scale or max_iterations, or "
        "check that the problem is linear in its features"
    ),
    Status.BUFFER_FULL: (
        "the agent has no room for another next state, and none was lost; raise buffer_size, or "
        "use sweep, which adds room as far as max_memory allows"
    ),
    Status.OTHER_FEATURES: (
        "the frozen policy was learned on other features or states; build the problem as it was"
    ),
    Status.SLOTS_FULL: (
        "a state and action led to more next states than the agent has slots for; raise slots"
    ),
}
