"""The quick search for an optimal policy. Rounding can stop it short, so it proves nothing."""

import contextlib
import hashlib

import numpy as np

from jaxssp._exact import _large
from jaxssp._exact._chains import EPSILON, TooSlow
from jaxssp._exact._free_loops import without_dead_ends
from jaxssp._exact._model import Model

_FEW_STATES = 128


def search(
    model: Model, safe: np.ndarray, sure: np.ndarray, proper: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A proper policy, with its values and hitting times, given the proper policy `sure`."""
    if model.num_states <= _FEW_STATES or model.hubs is not None:
        return _improve(model, safe, _quick_policy(model, safe, sure, proper, True), proper)
    with contextlib.suppress(TooSlow):
        return _large.improve(model, safe, _large.shortest_path_policy(model, safe, sure), proper)
    start = _quick_policy(model, safe, sure, proper, False)
    with contextlib.suppress(TooSlow):
        return _large.improve(model, safe, start, proper)
    return start, *model.totals(start[:, None] == np.arange(safe.shape[1]), proper)


def safe_actions(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """[S, A] The actions after which the goal can still be reached surely, and [S] a proper policy.

    The policy is −1 in the states from which no policy surely reaches the goal.
    """
    safe = model.mask
    while True:  # Each pass removes an action.
        policy = model.toward_goal(safe)
        kept = safe & (model.expect(policy < 0) == 0) & (policy >= 0)[:, None]
        if (kept == safe).all():
            return safe, policy
        safe = kept if model.hubs is not None else _without_traps(model, kept)


def _without_traps(model: Model, safe: np.ndarray) -> np.ndarray:
    """`safe`, after repeatedly removing the actions that may lead to a state with no way out."""
    states, actions = safe.shape
    entries = model.rows.tocoo()
    onward = np.zeros(safe.size, bool)
    onward[entries.row[entries.col != entries.row // actions]] = True
    owners = np.arange(states).repeat(actions)
    live = without_dead_ends(owners, model.rows[:, :-1], safe.ravel() & onward)
    has_way_on = live.reshape(safe.shape).any(axis=1, keepdims=True)
    return safe & (live | ~onward).reshape(safe.shape) & has_way_on


def _quick_policy(
    model: Model, safe: np.ndarray, sure: np.ndarray, proper: np.ndarray, direct: bool
) -> np.ndarray:
    """A proper policy that float64 can evaluate, given the proper policy `sure`.

    `sure` may get to the goal by unlikely slips alone, in 17^rows steps on a slippery grid. So
    value iteration on the number of steps runs until its greedy policy is quick enough.
    """
    actions = np.arange(safe.shape[1])
    is_goal = np.append(np.zeros(model.num_states, bool), True)
    steps = np.where(proper, model.distances(safe, is_goal), 0)
    for sweeps in 4 ** np.arange(8):
        for _ in range(sweeps):
            ahead = np.where(safe, model.expect(steps), np.inf)
            steps = np.where(proper, 1 + ahead.min(1), 0)
        greedy = ahead.argmin(1)
        policy = np.where(model.toward_goal(safe & (greedy[:, None] == actions)) < 0, sure, greedy)
        with contextlib.suppress(TooSlow):
            model.totals(policy[:, None] == actions, proper, direct=direct)
            return policy
    raise TooSlow


def _improve(
    model: Model, safe: np.ndarray, policy: np.ndarray, proper: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Policy iteration from a proper policy. Returns the policy, V and the hitting times.

    Only strict improvements are taken. Those keep a policy proper, even beside zero-cost loops.
    """
    states, actions = np.arange(len(policy)), np.arange(safe.shape[1])
    values, times = model.totals(policy[:, None] == actions, proper, direct=True)
    seen = set()
    while True:  # No policy is visited twice.
        seen.add(hashlib.sha256(policy.tobytes()).digest())
        q_values = model.q_values(values, safe)
        better = q_values.min(1) < q_values[states, policy] * (1 - 16 * EPSILON)
        proposal = np.where(better, q_values.argmin(1), policy)
        # Rounding can make a zero-cost loop look like an improvement. Undo such changes.
        looping = model.toward_goal(proposal[:, None] == actions) < 0
        proposal = np.where(looping, policy, proposal)
        if hashlib.sha256(proposal.tobytes()).digest() in seen:
            return policy, values, times
        try:
            values, times = model.totals(proposal[:, None] == actions, proper, direct=True)
        except TooSlow:  # The optimal policy may still be a quick one.
            return policy, values, times
        policy = proposal
