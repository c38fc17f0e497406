"""What a frozen policy was learned on, and whether another problem has the same.

Features are recognised by their values on a few stored states. Unlike the identity of their
program, those stay the same in another process and under another version of JAX.
"""

import dataclasses
from typing import Any, Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp._core._identity import built_in
from jaxssp._core._stored import Stored, by_path, restored
from jaxssp._core._tree import in_default_float, pytree, static
from jaxssp.agents._marks import differ, marks_of, steady_marks
from jaxssp.envs._labels import Labels, has_one_order, matched
from jaxssp.envs._spaces import FiniteSpace, FunctionSpace, Space, State

_TABLE_STATES = 64  # Of a finite problem, at which features are compared.


@built_in
@dataclasses.dataclass(frozen=True)
class Layout:
    """The kind and the sizes of the features by which a policy's weights or table are indexed."""

    kind: Literal["table", "one-hot", "copies", "pairs"]
    num_states: int | None  # None if they are not numbered.
    num_actions: int
    dim: int

    @classmethod
    def of(cls, space: Space, is_table: bool = False) -> Self:
        kind: Any = {"dense": "pairs", "one-hot": "one-hot"}.get(space.structure.kind, "copies")
        states = space.num_states if isinstance(space, FiniteSpace) else None
        return cls("table" if is_table else kind, states, space.num_actions, space.dim)

    @property
    def is_by_state(self) -> bool:
        """Whether there is a number for each state and action, and no features are read."""
        return self.kind in ("table", "one-hot")

    def fits(self, other: "Layout", by_name: bool) -> bool:
        """Whether numbers of this layout can be used in `other`. Names let the counts differ."""
        if (self.num_states is None) != (other.num_states is None):
            return False
        has_actions = self.num_actions == other.num_actions
        if self.is_by_state or other.is_by_state:
            has_sizes = has_actions and self.num_states == other.num_states
            return self.kind == other.kind and (by_name or has_sizes)
        return self.dim == other.dim and (has_actions or (by_name and self.kind == "pairs"))

    def __str__(self) -> str:
        states = "continuous" if self.num_states is None else f"{self.num_states:,}"
        return {
            "table": f"a finite problem with {states} states × {self.num_actions} actions",
            "one-hot": f"one-hot features of {states} states × {self.num_actions} actions",
            "copies": f"features of {states} states, {self.dim // self.num_actions:,} features × "
            f"{self.num_actions} actions",
            "pairs": f"features of pairs, d = {self.dim:,}, with {states} states and "
            f"{self.num_actions} actions",
        }[self.kind]


class Position(NamedTuple):
    """One state, as a policy numbers it and its actions."""

    space: Space
    state: State
    mask: Array  # [the policy's A] bool
    slots: Array | None  # [the policy's A] The problem's number for each action, if that differs.


@pytree
class Origin:
    """The names, the layout and the features of the problem that a policy was learned on."""

    layout: Layout = static()
    labels: Labels | None = static()
    states: dict[str, Array]  # [n, ...] Those of a continuous problem, by path.
    marks: (
        Array | None
    )  # [n, 2, A] See `_marks`. None for a table, or if the space gives no states.
    checksum: Array | None = None  # As a `FiniteSpace` has it.

    @classmethod
    def of(cls, space: Space, is_table: bool) -> Self:
        layout = Layout.of(space, is_table)
        if isinstance(space, FiniteSpace):
            marks = None if layout.is_by_state else marks_of(space, _some_states(space.num_states))
            return cls(layout, space._labels, {}, marks, space._checksum)
        if not isinstance(space, FunctionSpace) or space._examples is None:
            return cls(layout, None, {}, None)
        states = space._example_inputs()
        return cls(layout, None, by_path(states), steady_marks(space._of_inputs(), states))

    def _order(self, space: Space) -> tuple[np.ndarray, np.ndarray] | None:
        """The result of `matched`; None if both problems list names alike, or one has none."""
        labels = space._labels if isinstance(space, FiniteSpace) else None
        if self.labels is None or labels is None or labels == self.labels:
            return None
        return matched(self.labels, labels)

    def space_for(self, space: Space) -> Space:
        """The space in which to read the rule: `space`, or a stand-in of the learned sizes.

        Raises ValueError if `space` has other sizes, or a state that the policy does not know.
        """
        own, other = self.layout, Layout.of(space, self.layout.kind == "table")
        if not own.fits(other, by_name=self._order(space) is not None):
            raise ValueError(f"this policy is for {own}, and the problem has {Layout.of(space)}")
        if (order := self.reordering(space)) is None:
            return space
        if (order[0] < 0).any():
            state = space._labels.decoded()[0][order[0].argmin()]  # type: ignore[attr-defined]
            raise ValueError(f"this policy was learned on a problem without the state {state!r}")
        if not own.is_by_state:
            return space
        return FiniteSpace(None, jnp.ones((own.num_states, own.num_actions), bool), 1)

    def reordering(self, space: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """The result of `matched`, or None if the policy needs no renumbering in `space`.

        Features of pairs move with their actions, so they never do. Features of states need none as
        long as each action has the same number in every state.
        """
        order, kind = self._order(space), self.layout.kind
        if order is None or kind == "pairs":
            return None
        return None if kind == "copies" and has_one_order(self.labels, space._labels) else order

    def position(self, space: Space, state: State) -> Position:
        own_space, mask = self.space_for(space), space.action_mask(state)
        if (order := self.reordering(space)) is None:
            return Position(space, state, mask, None)
        row, slots = (jnp.asarray(each)[state] for each in order)
        state = row if self.layout.is_by_state else state
        return Position(own_space, state, mask[slots] & (slots >= 0), slots)

    def differing(self, space: Space) -> Array:
        """[] At how many of the stored states the features differ. Rounding does not count."""
        if self.marks is None:
            return jnp.int32(0)
        stored = jnp.asarray(self.marks)
        if isinstance(space, FiniteSpace):
            stored, found = self._on_table(space, stored)
        else:
            found = marks_of(*self._stored_states(space))
        return differ(stored, found).sum(dtype=jnp.int32)

    def is_renumbered(self, space: Space) -> Array:
        """[] Whether the checksums show another map or order, and no names can be matched."""
        if not isinstance(space, FiniteSpace) or (self.labels and space._labels):
            return jnp.bool_(False)
        own, other = (jnp.uint32(0 if x is None else x) for x in (self.checksum, space._checksum))
        return (own != other) & (own != 0) & (other != 0)

    def _on_table(self, space: FiniteSpace, stored: Array) -> tuple[Array, Array]:
        """The marks of the stored states that `space` has too, and its own marks of them."""
        assert self.layout.num_states is not None
        wanted = _some_states(self.layout.num_states)
        actions = np.tile(np.arange(stored.shape[-1]), (space.num_states, 1))
        rows, slots = self._order(space) or (np.arange(space.num_states), actions)
        _, kept, states = np.intersect1d(wanted, rows, return_indices=True)
        if not len(kept):
            raise ValueError("this policy was learned on a problem whose states have other names")
        found = marks_of(space, states)
        if self.layout.kind == "copies":
            return stored[kept], found
        slots = slots[states]
        exists = (slots >= 0) & jnp.asarray(space.mask)[states[:, None], slots]
        found = jnp.take_along_axis(found, slots[:, None], axis=2)
        return jnp.where(exists[:, None], stored[kept], jnp.nan), found

    def _stored_states(self, space: Space) -> tuple[Space, State]:
        """The stored states in the classes of those of `space`, and the space that reads them."""
        if isinstance(space, FunctionSpace) and space._examples is not None:
            like = space._example_inputs()
            try:
                return space._of_inputs(), restored(Stored(self.states), like)
            except ValueError:
                found = _shapes(by_path(like))
        elif list(self.states) == [""]:
            return space, in_default_float(self.states[""])
        else:
            found = "not known"
        raise ValueError(
            f"this policy was learned on states of shape {_shapes(self.states)}, and the problem's "
            f"are {found}, so their features cannot be compared"
        )

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What a file keeps: JSON's types, and arrays by name."""
        arrays: dict[str, Any] = {f"states{path}": part for path, part in self.states.items()}
        header: dict[str, Any] = {"layout": dataclasses.asdict(self.layout)}
        if self.labels is not None:
            words = np.frombuffer(self.labels.words, "<i4").tolist()
            header.update(names=self.labels.text.decode(), words=words)
        arrays |= {"marks": self.marks, "checksum": self.checksum}
        return header, {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def read(cls, header: dict[str, Any], arrays: dict[str, Any]) -> Self:
        """The inverse of `stored`."""
        labels = None
        if "names" in header:
            labels = Labels(header["names"].encode(), np.array(header["words"], "<i4").tobytes())
        states = {
            name.removeprefix("states"): x
            for name, x in arrays.items()
            if name.startswith("states")
        }
        return cls(
            Layout(**header["layout"]), labels, states, arrays.get("marks"), arrays.get("checksum")
        )


def _some_states(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, _TABLE_STATES).round().astype(np.int32))


def _shapes(states: dict[str, Any]) -> Any:
    shapes = {path: list(part.shape[1:]) for path, part in states.items()}
    return shapes.get("", shapes)
