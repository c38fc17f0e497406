"""What a finite problem calls its states and actions, in a form that `jit` keeps static.

A frozen policy carries the labels of the problem that it was learned on. Since both are static, it
can find its states in another order even under a transformation.
"""

import dataclasses
import functools
import json
import zlib
from typing import Self

import numpy as np

from jaxssp._core._identity import built_in
from jaxssp._exact._model import Model


@built_in
@dataclasses.dataclass(frozen=True)
class Labels:
    """The names of a problem that was read from a file."""

    text: bytes = dataclasses.field(repr=False)  # JSON of the states, and of the words for actions.
    words: bytes = dataclasses.field(repr=False)  # [S, A] int32: each pair's word, or −1.

    @classmethod
    def of_names(cls, model: Model) -> Self | None:
        """The labels of a model, or None if it has no names.

        The actions of a goal's own state are all alike, and get no names.
        """
        if model.names is None:
            return None
        words = np.where(model.mask, model.names.words, -1).astype("<i4")
        words[(model.mask & (words < 0)).any(axis=1)] = -1
        return cls(np.asarray(model.names.text).tobytes(), words.tobytes())

    def decoded(self) -> tuple[list[str], list[str], np.ndarray]:
        """The states' names, the words for actions, and [S, A] which word each pair has."""
        states, actions = json.loads(self.text)
        return states, actions, np.frombuffer(self.words, "<i4").reshape(len(states), -1)


def checksum(*contents: bytes) -> np.uint32:
    """A checksum of a problem's labels or map, which is never 0.

    Unlike `Labels` it is a pytree leaf, so a stack keeps one for each problem.
    """
    return np.uint32(zlib.crc32(b"".join(contents)) or 1)


@functools.lru_cache(maxsize=4)
def matched(own: Labels, other: Labels) -> tuple[np.ndarray, np.ndarray]:
    """How the states and actions of `other` correspond to `own` ones, by name.

    Returns:
        [S of other] Each state's own number, and [S of other, own A] the number that `other`
        gives each of that state's own actions. Both are −1 where there is none.
    """
    own_states, own_actions, own_words = own.decoded()
    states, actions, words = other.decoded()
    rows = _places(states, own_states)
    is_unnamed = (words < 0).all(axis=1, keepdims=True)
    words = np.where(words < 0, -1, _places(actions, own_actions)[words])
    wanted = np.where(rows[:, None] >= 0, own_words[rows], -1)
    width = max(words.shape[1], wanted.shape[1])
    have, want = (_pair_numbers(each, len(own_actions), width) for each in (words, wanted))
    order = np.argsort(have)
    found = order[np.searchsorted(have, want, sorter=order).clip(max=len(have) - 1)]
    slots = np.where((have[found] == want) & (wanted.ravel() >= 0), found % words.shape[1], -1)
    same = np.where(np.arange(wanted.shape[1]) < words.shape[1], np.arange(wanted.shape[1]), -1)
    return rows, np.where(is_unnamed, same, slots.reshape(wanted.shape)).astype(np.int32)


@functools.lru_cache(maxsize=4)
def has_one_order(*both: Labels) -> bool:
    """Whether each number stands for one action, in all the states of both problems."""
    named = set()
    for labels in both:
        _, actions, words = labels.decoded()
        width = words.shape[1]
        pairs = np.unique((words * np.int64(width) + np.arange(width))[words >= 0]).tolist()
        named |= {(actions[pair // width], pair % width) for pair in pairs}
    return len(named) == len({slot for _, slot in named})


def _places(names: list[str], among: list[str]) -> np.ndarray:
    numbers = {name: number for number, name in enumerate(among)}
    return np.array([numbers.get(name, -1) for name in names], np.int32)


def _pair_numbers(words: np.ndarray, count: int, width: int) -> np.ndarray:
    """[S·A] A number for each state and word. A word that a state repeats gets several."""
    keys = (np.arange(len(words))[:, None] * (count + 1) + words + 1).ravel()
    order = np.argsort(keys, kind="stable")
    earlier_uses = np.empty_like(keys)
    earlier_uses[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return keys * width + earlier_uses
