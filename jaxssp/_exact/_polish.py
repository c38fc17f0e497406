"""Policy iteration that resolves gains near rounding, for when the search's policy is unproved."""

import hashlib

import numpy as np

from jaxssp._core import _progress
from jaxssp._exact._chains import MAX_HITTING_TIME, TINY
from jaxssp._exact._evaluation import Evaluation
from jaxssp._exact._pairs import Pairs


def polish(
    pairs: Pairs, choice: np.ndarray, durations: np.ndarray, resolution: float, in_order: bool
) -> np.ndarray:
    """Improve `choice` [N] until no switch gains more than a share `resolution` of a node's value.

    Only policies that end within 10¹³ steps are accepted, where a step takes `durations` [N].
    """
    evaluation = Evaluation(pairs.chosen(choice), in_order)
    seen = set()
    with _progress.bar(None, desc="polishing", unit=" policies", delay=3, leave=False) as bar:
        # Stop when a choice repeats: either no switch improved it, or rounding made a cycle.
        while (digest := hashlib.sha256(choice.tobytes()).digest()) not in seen:
            seen.add(digest)
            values = evaluation.totals(evaluation.pairs.costs)
            gains, rounding = pairs.gains(pairs.costs, values)
            # Correct for the error of `values`, which is the total of the policy's own gains.
            gains, _ = pairs.gains(gains, evaluation.solve(gains[choice]))
            needed = 2 * rounding + resolution * pairs.outflows * values[pairs.owners] + TINY
            scores = np.where(gains < -needed, gains, 0)
            best = pairs.least(scores)
            shares = np.where(best >= 0, -scores[best], 0) / (values + TINY)
            switches = np.flatnonzero((shares > 0) & (best != choice))
            switches = switches[np.argsort(shares[switches], kind="stable")]
            while switches.size:  # Each pass drops at least one.
                proposal = choice.copy()
                proposal[switches] = best[switches]
                proposed = Evaluation(pairs.chosen(proposal), in_order)
                if proposed.is_quicker_than(MAX_HITTING_TIME, durations):
                    choice, evaluation = proposal, proposed
                    break
                switches = _without_weak_switches(switches, proposed.traps(durations))
            bar.update()
    return choice


def _without_weak_switches(switches: np.ndarray, traps: np.ndarray) -> np.ndarray:
    """`switches`, which come weakest first, without the weaker half of those that made a trap.

    The switches that merely lead to a trap are kept: undoing them too would stall the iteration.
    """
    blamed = np.flatnonzero(traps[switches])
    if not blamed.size:
        blamed = np.arange(len(switches))
    return np.delete(switches, blamed[: (len(blamed) + 1) // 2])
