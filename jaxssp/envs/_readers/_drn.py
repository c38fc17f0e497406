"""Storm's explicit format, `.drn`: a header of `@` entries, and then states and their actions."""

import functools
import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxssp._core._archive import open_text
from jaxssp._core._arguments import choice, integer, real
from jaxssp.envs._finite import FiniteEnv
from jaxssp.envs._readers._drn_header import Header, count, intervals_error, words_of
from jaxssp.envs._readers._outcomes import MAX_BYTES, Outcomes, listed, number

_LOOK_AHEAD = 100  # Lines, which show how many rewards there are.
_REWARDS = re.compile(r"\s*(?:state|action)\s+\S+\s+\[([^\]]*)\]")
_INTERVAL = re.compile(r"\s*(?:\d+\s*:\s*\[|(?:state|action)\s+\S+\s+\[[^\]]*\[)")


def read(
    path: Path,
    *,
    goal: str | list[str] | None = None,
    cost: str | float | None = None,
    initial: int | None = None,
    terminal_costs: Any = None,
) -> FiniteEnv:
    """Read a `.drn` file. `load` describes the options."""
    with open_text(path, MAX_BYTES) as file:
        lines = ((line, text) for line, text in enumerate(file, start=1) if text.strip())
        header = Header(lines)
        first_lines = list(itertools.islice(lines, _LOOK_AHEAD))
        body = _Body(header, header.reward_models(_count_rewards(first_lines)), cost)
        for line, text in itertools.chain(first_lines, lines):
            body.take(line, text.strip())
    body.require_whole()

    if goal is None or not listed(goal):
        raise ValueError(f"pass goal=, one of its labels: {', '.join(body.labelled) or 'none'}")
    find = functools.partial(_labelled, body.labelled)
    is_goal = np.zeros(header.states, bool)
    start = np.zeros(header.states)
    for label in listed(goal):
        is_goal[find(label)] = True
    starts = body.labelled.get("init", [])
    if initial is not None:
        starts = [integer("initial", initial, 0, header.states - 1)]
    if len(starts) != 1:
        raise ValueError(f"{len(starts):,} states are labelled init: pass initial=, one's number")
    start[starts] = 1

    outcomes = body.outcomes
    names = outcomes.names(body.state_names, list(body.words), np.array(body.words_used, int))
    terminal = None  # Storm does not count the reward of the goal either.
    if terminal_costs is not None:
        terminal = outcomes.goals(names, is_goal, goal, find).terminal_costs(terminal_costs)
    return outcomes.problem(names, is_goal, start, terminal)


def _labelled(states: dict[str, list[int]], label: Any) -> list[int]:
    return states[choice("goal label", str(label), states)]


def _count_rewards(lines: list[tuple[int, str]]) -> int:
    """How many rewards the first brackets in `lines` list. Raises if the model has intervals."""
    for line, text in lines:
        if _INTERVAL.match(text):
            raise intervals_error(line)
    for _, text in lines:
        if rewards := _REWARDS.match(text):
            return rewards[1].count(",") + 1
    return 0


def _cost_source(models: list[str], cost: str | float | None) -> tuple[int | None, float]:
    """The reward model to read, if any, and what each step costs besides."""
    if cost is not None and str(cost) not in models and not isinstance(cost, str):
        return None, real("cost", cost)
    if cost is None and len(models) > 1:
        choices = ", ".join(name or "'' (it has no name)" for name in models)
        raise ValueError(f"pass cost=, one of its reward models: {choices}")
    if cost is None:
        return 0, 0.0
    return models.index(choice("reward model", str(cost), models)), 0.0


class _Body:
    """A parser of the lines after `@model`, which `take` is given one at a time."""

    def __init__(self, header: Header, models: list[str], cost: str | float | None) -> None:
        self.outcomes = Outcomes()
        self.state_names: list[str] = []
        self.labelled: dict[str, list[int]] = {}
        self.words: dict[str, int] = {}
        self.words_used: list[int] = []
        self._header, self._models = header, models
        self._column, self._constant = _cost_source(models, cost)
        self._line = header.line
        self._action = -1
        self._choices = 0
        self._word = 0
        self._state_cost = self._cost = 0.0
        self._awaited: str | None = None  # What must come before the next state.
        self._has_rewards = bool(models)

    def take(self, line: int, text: str) -> None:
        self._line = line
        if text[0].isdigit():
            self._transition(text)
        elif text.startswith("//"):
            if text.startswith("//[") and self.state_names and self._action < 0:
                self.state_names[-1] = f"{len(self.state_names) - 1} {' '.join(text[2:].split())}"
        elif (words := text.split(maxsplit=2))[0] == "state" and len(words) > 1:
            self._state(*words[1:])
        elif words[0] == "action" and len(words) > 1 and self.state_names:
            self._choice(*words[1:])
        else:
            raise ValueError(
                f"line {line} must be a state, an action or 'NEXT : PROBABILITY', not {text[:40]!r}"
            )

    def _number(self, text: str, what: str) -> float:
        text = text.strip()
        text = self._header.placeholders.get(text, text)
        if text.startswith("["):
            raise intervals_error(self._line)
        return number(text, self._line, what)

    def _reward(self, text: str) -> tuple[float, str]:
        """The chosen reward at the start of `text`, and the rest of it."""
        if not text.startswith("["):
            return 0.0, text
        inside, closed, rest = text[1:].partition("]")
        if "[" in inside:
            raise intervals_error(self._line)
        rewards, expected = inside.split(","), len(self._models) or 1
        if not closed or len(rewards) != expected:
            raise ValueError(f"line {self._line} must have {expected} rewards in brackets")
        self._has_rewards = True
        if self._column is None:
            return 0.0, rest
        return self._number(rewards[self._column], "a reward"), rest

    def _require(self, *missing: str) -> None:
        if self._awaited in missing:
            raise ValueError(f"{self._awaited} is missing before line {self._line}")

    def _state(self, name: str, rest: str = "") -> None:
        self._require("an action", "a transition")
        state = len(self.state_names)
        if count(name, self._line, "a state") != state or state >= self._header.states:
            raise ValueError(f"line {self._line}: state {name} is out of turn, or past @nr_states")
        self._state_cost, labels = self._reward(rest)
        if "[" in re.sub(r'"[^"]*"', "", labels):
            raise ValueError(f"line {self._line} must read 'state NUMBER [REWARDS] LABELS'")
        for label in dict.fromkeys(words_of(labels)):
            self.labelled.setdefault(label, []).append(state)
        self.state_names.append(name)
        self._action, self._awaited = -1, "an action"

    def _choice(self, name: str, rest: str = "") -> None:
        self._require("a transition")
        reward, rest = self._reward(rest)
        if rest.strip() or "[" in name:
            raise ValueError(f"line {self._line} must read 'action NAME [REWARDS]'")
        self._action += 1
        self._choices += 1
        self._awaited = "a transition"
        self._cost = self._constant + self._state_cost + reward
        name = str(self._action) if name == "__NOLABEL__" else name
        self._word = self.words.setdefault(name, len(self.words))

    def _transition(self, text: str) -> None:
        name, _, chance = text.partition(":")
        target = count(name.strip(), self._line, "the next state")
        if self._action < 0 or target >= self._header.states:
            raise ValueError(f"line {self._line} follows no action, or leads past @nr_states")
        state = len(self.state_names) - 1
        probability = self._number(chance, "a probability")
        self.outcomes.add(self._line, state, self._action, target, probability, self._cost)
        self.words_used.append(self._word)
        self._awaited = None

    def require_whole(self) -> None:
        header, found = self._header, (len(self.state_names), self._choices)
        if self._awaited or found != (header.states, header.choices or self._choices):
            raise ValueError(
                f"the file ends on line {self._line} with {found[0]:,} states and {found[1]:,} "
                "choices, which is cut short or not what its header says"
            )
        if self._column is not None and not self._has_rewards:
            raise ValueError("it has no reward model: pass cost=1 to count steps")
