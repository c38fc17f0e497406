"""The regression of cost plus next value on the features: one copy for every linear agent.

    Λ = λI + Σ ω φφᵀ,    w(V) = Λ⁻¹ Σ ω φ (c + V(s')),    width(φ) = ‖φ‖_{Λ⁻¹}

A `Ridge` gathers the sums, and `fit` freezes them into a regression. It has four forms: a table
over the next states, a buffer of those seen, a bounded list of merged ones, and one-hot counts.
"""

from jaxssp._core._pages import FIXED_CAPACITY, GROWING_CAPACITY
from jaxssp._core._tree import Scalar
from jaxssp.agents._base import require_few_features
from jaxssp.agents.blocks._ridge.base import Backup, Fit, Ridge
from jaxssp.agents.blocks._ridge.buffered import BufferedRidge
from jaxssp.agents.blocks._ridge.dense import DenseRidge
from jaxssp.agents.blocks._ridge.diagonal import DiagonalRidge
from jaxssp.agents.blocks._ridge.merged import MergedRidge
from jaxssp.envs._spaces import FiniteSpace, Space

__all__ = ["Backup", "Fit", "Ridge", "ridge"]

_MAX_SPARSE_BLOCK = 2**13


def ridge(
    space: Space,
    *,
    slots: int | None = None,
    buffer_size: int = GROWING_CAPACITY,
    merge_radius: Scalar | None = None,
    max_anchors: int = FIXED_CAPACITY,
) -> Ridge:
    """Empty sums, in the form that suits `space`.

    Args:
        space: With one-hot features, the sums are counts. With at most `buffer_size` states, they
            are a table over the next states. Otherwise they keep the next states that are seen.
        slots: With one-hot features, the next states counted for each pair. By default, enough.
        buffer_size: The next states for which a buffer starts with room. `sweep` adds more.
        merge_radius: If given, a next state that would go into the buffer joins a stored one, its
            anchor, whose features differ from its own by at most this share of their norm, such as
            0.1. That bounds a plan's cost, and biases its targets.
        max_anchors: The most anchors. Once half are taken, the radius widens as the room shrinks.
    """
    if isinstance(space, FiniteSpace) and space.structure.kind == "one-hot":
        return DiagonalRidge.empty(space, slots)
    if space.structure.active is not None:
        require_few_features(space, "this agent", _MAX_SPARSE_BLOCK * space.num_actions)
    if isinstance(space, FiniteSpace) and space.num_states <= buffer_size:
        return DenseRidge.empty(space)
    if merge_radius is not None:
        return MergedRidge.of(space, max_anchors, merge_radius)
    return BufferedRidge.empty(space, buffer_size)
