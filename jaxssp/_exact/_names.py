"""What a file calls a problem's states and actions."""

import functools
import json
from collections.abc import Sequence
from typing import Self

import numpy as np

from jaxssp._core._tree import pytree


@pytree
class Names:
    """The names of states and actions, encoded as arrays so that a problem can pass through jit."""

    text: np.ndarray  # [bytes] uint8: JSON of the states' names, and of the words for actions.
    words: np.ndarray  # [S, A] int32: which word each pair has, or −1.

    @classmethod
    def of(cls, states: Sequence[str], actions: Sequence[str], words: np.ndarray) -> Self:
        text = json.dumps([list(states), list(actions)]).encode()
        return cls(np.frombuffer(text, np.uint8), words.astype(np.int32))

    @functools.cached_property
    def _decoded(self) -> list[list[str]]:
        return json.loads(np.asarray(self.text).tobytes())

    @property
    def states(self) -> list[str]:
        return self._decoded[0]

    @property
    def actions(self) -> np.ndarray:
        """[S, A] str, which is empty for an action that the file does not list."""
        return np.array([*self._decoded[1], ""], object)[self.words]


def place(names: Names | None, state: int, action: int | None = None) -> str:
    """The words for a state or a pair in a message, such as "state 3, action 1"."""
    if names is None:
        return f"state {state}" + ("" if action is None else f", action {action}")
    if action is None:
        return f"state {names.states[state]!r}"
    word = [*names._decoded[1], action][names.words[state, action]]  # −1 picks the action's number.
    return f"state {names.states[state]!r}, action {word!r}"
