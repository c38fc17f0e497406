"""What a run or a sweep returns, and its file format."""

import dataclasses
import functools
import importlib.metadata
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxssp._core._archive import NewerFormat, read_arrays, user_path, write_arrays
from jaxssp._core._arguments import choice, fields_of, require_concrete
from jaxssp._core._numerics import Sum
from jaxssp._core._statistics import estimate
from jaxssp._core._status import explain
from jaxssp._core._stored import Stored, by_name, by_path, is_old
from jaxssp._core._tree import take
from jaxssp._rollout import _probe_files
from jaxssp._rollout._loop import RunState
from jaxssp.agents import Transition

FORMAT_VERSION = 4
CURVES = {"pseudo_regret": "pseudo-regret", "regret": "regret", "cost": "cost"}
RANKINGS = "total", "final"
_COUNTS = ("episodes", "status", "steps", "plans")


_REMEDY = "Restore it from a copy, or run its sweep again"


@jax.tree_util.register_pytree_node_class
class Settings(dict[str, Any]):
    """A flat dictionary that can cross jit: its numbers are leaves, and its words are static."""

    def tree_flatten(self) -> tuple[list[Any], tuple[tuple[str, str | None], ...]]:
        words = tuple((k, v if isinstance(v, str) else None) for k, v in self.items())
        return [None if isinstance(v, str) else v for v in self.values()], words

    @classmethod
    def tree_unflatten(cls, words: Any, numbers: Any) -> "Settings":
        pairs = zip(words, numbers, strict=True)
        return cls({name: number if word is None else word for (name, word), number in pairs})


@dataclasses.dataclass(frozen=True)
class OnDisk:
    """What resuming an experiment's result needs: a reader of its saved state, and its hashes.

    It is kept out of the pytree, so that the results of different problems can be stacked, and
    mapped over without reading a file.
    """

    read: Callable[[Any], RunState | None]  # Reads the state of the given seeds.
    seeds: Any
    hashes: dict[str, str]

    @functools.cached_property
    def state(self) -> RunState | None:
        return self.read(self.seeds)


class _StateField:
    """The field `Result.state`. Given an `OnDisk`, it reads the state when first asked for it."""

    def __get__(self, result: "Result | None", owner: type) -> RunState | None:
        if result is None:
            return None  # `dataclass` reads the default from the class.
        return result._on_disk.state if result._on_disk else vars(result)["state"]

    def __set__(self, result: "Result", state: RunState | OnDisk | None) -> None:
        vars(result)["state"] = state


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The curves and counts of a run. After `sweep`, all but `episodes` have a first axis of seeds.

    A curve is NaN at the points that a failed seed did not reach. Both regrets are None where the
    optimum is not known.
    """

    episodes: Any  # [points] The episode counts at which the curves are recorded.
    cost: Any  # [points] Cost paid so far.
    regret: Any  # [points] Cost, less V*(start) for each episode.
    pseudo_regret: Any  # [points] Σ Q*(s, a) − V*(s): the same mean, and far less noise.
    status: Any  # [] A `Status` code; 0 is a complete run.
    steps: Any  # []
    plans: Any  # []
    diagnostics: dict[str, Any]  # [] each: what the agent reports.
    trajectory: Transition | None  # [steps] If asked for; `valid` marks the steps taken.
    state: _StateField = _StateField()  # For `run(state=...)`, and `sweep(resume=...)`.
    settings: Settings = dataclasses.field(default_factory=Settings)  # Of agent, problem and run.
    step_counts: Any = None  # [points] Steps so far; −1 where not reached, or not recorded.
    probes: Any = None  # [points, ...] each leaf: what `Record.probe` returned.

    @property
    def _on_disk(self) -> OnDisk | None:
        return held if isinstance(held := vars(self)["state"], OnDisk) else None

    def _identity(self) -> dict[str, Any]:
        """The settings, with the hashes by which it can be resumed."""
        return {**self.settings, **(self._on_disk.hashes if self._on_disk else {})}

    @property
    def agent_state(self) -> Any:
        """The agent's final memory, for `agent.policy`."""
        if self.state is None:
            raise ValueError(
                "this result has no state: use run, or sweep(..., keep_state=True). An experiment "
                "must compute all its seeds with keep_state, and keep their state files"
            )
        return self.state.agent_state

    @property
    def missed_intervals(self) -> Any:
        """[] Intervals that ended away from the goal; zero for an agent without intervals."""
        return self.diagnostics.get("missed_intervals", self.steps * 0)

    def take(self, seeds: Any) -> "Result":
        """Some seeds of a sweep, by index, slice or mask. One index gives a result like `run`'s."""
        if on_disk := self._on_disk:
            taken: Any = dataclasses.replace(self, state=None).take(seeds)
            unread = dataclasses.replace(on_disk, seeds=on_disk.seeds[seeds])
            return dataclasses.replace(taken, state=unread)
        shared: dict[str, Any] = {"episodes": None, "settings": None}
        taken = take(dataclasses.replace(self, **shared), seeds)
        episodes = np.atleast_2d(self.episodes)[0]
        return dataclasses.replace(taken, episodes=episodes, settings=self.settings)

    def failures(self) -> str:
        """Which seeds failed, why, and what to change: a line for each cause, or "" if none did."""
        status = np.ravel(self.status)
        lines = []
        for code in np.unique(status[status != 0]):
            seeds = np.flatnonzero(status == code)
            listed = ", ".join(map(str, seeds[:8])) + (", ..." if len(seeds) > 8 else "")
            lines.append(
                f"{len(seeds)} of {status.size} seeds failed ({listed}) with {explain(int(code))}"
            )
        return "\n".join(lines)

    def completed(self, curve: str | None = None) -> np.ndarray:
        """[complete seeds, points] A curve without the seeds that failed.

        `curve` is "pseudo_regret", "regret" or "cost"; by default, the first that is known.
        """
        return self._by_seed(getattr(self, curve_name(self, curve)))[np.ravel(self.status) == 0]

    def per_episode(self, curve: str = "cost") -> np.ndarray:
        """[seeds, points] The mean over the episodes since the point before.

        It is NaN at the points that a failed seed did not reach, so a mean over the seeds ends
        where the first one fails. `curve` is one of those of `completed`, or "length". That is
        also NaN where a file of an earlier format did not record the steps.
        """
        if choice("curve", curve, [*CURVES, "length"]) == "length":
            totals = self._steps_at_points()
        else:
            totals = self._by_seed(getattr(self, curve_name(self, curve))).astype(np.float64)
        return np.diff(totals, prepend=0) / np.diff(np.atleast_2d(self.episodes)[0], prepend=0)

    @staticmethod
    def _by_seed(values: Any) -> np.ndarray:
        """[seeds, points] A curve of one seed or of many."""
        values = np.asarray(values)
        if values.ndim > 2:
            raise ValueError(f"this result has batch axes {values.shape[:-1]}; index all but one")
        return np.atleast_2d(values)

    def _steps_at_points(self) -> np.ndarray:
        """[seeds, points] `step_counts`, with NaN where they are not known."""
        counts = self._by_seed(self.step_counts)
        return np.where(counts < 0, np.nan, counts)

    def _last_quarter(self) -> tuple[int, int]:
        """How many points come before the last quarter of the run, and the episodes after them."""
        episodes = np.append(0, np.atleast_2d(self.episodes)[0])
        before = int(np.searchsorted(episodes, 0.75 * episodes[-1], "right")) - 1
        return before, int(episodes[-1] - episodes[before])

    def _score(self, rank_by: str, curve: str | None = None) -> np.ndarray:
        """[seeds] A curve's "total", or its "final" mean of an episode. NaN for a failed seed."""
        values = np.atleast_2d(getattr(self, curve_name(self, curve))).astype(np.float64)
        score = values[:, -1]
        if choice("rank_by", rank_by, RANKINGS) == "final":
            before, count = self._last_quarter()
            score = (score - (values[:, before - 1] if before else 0)) / count
        return np.where(np.ravel(self.status) == 0, score, np.nan)

    def summary(self) -> str:
        """Means over the complete seeds, with 95% intervals, and any failures."""
        complete = np.ravel(self.status) == 0
        rows = {
            label: np.ravel(getattr(self, name)[..., -1])
            for name, label in CURVES.items()
            if getattr(self, name) is not None
        }
        counts = {"steps": self.steps, "plans": self.plans, **self.diagnostics}
        rows |= {
            k.replace("_", " "): np.ravel(v)
            for k, v in counts.items()
            if np.size(v) == complete.size
        }
        title = (
            f"{self.settings.get('agent')}: {np.max(self.episodes):,} episodes, "
            f"{complete.sum():,} of {complete.size:,} seeds complete"
        )
        if complete.any() and not complete.all():
            title += f"; these means leave out the {np.sum(~complete):,} that failed"
        lines = [f"  {label:22}{estimate(row[complete])}" for label, row in rows.items()]
        return "\n".join(filter(None, [title, *(lines if complete.any() else []), self.failures()]))

    def __repr__(self) -> str:
        if isinstance(self.status, jax.core.Tracer) or not isinstance(
            self.status, jax.Array | np.ndarray | np.generic
        ):
            return f"Result(status={self.status!r})"
        return self.summary()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.npz` file, with the state if there is one. An old file is replaced whole or not
        at all."""
        require_concrete("Result.save", self)
        arrays = {name: getattr(self, name) for name in (*CURVES, *_COUNTS, "step_counts")}
        arrays |= {f"diagnostics/{name}": value for name, value in self.diagnostics.items()}
        arrays |= {f"trajectory/{name}": leaf for name, leaf in by_name(self.trajectory).items()}
        if self.probes is not None:
            layout, leaves = _probe_files.flattened(self.probes)
            arrays["probe_layout"] = json.dumps(layout)
            arrays |= {f"probes/{number}": leaf for number, leaf in enumerate(leaves)}
        arrays |= {f"state/{path}": leaf for path, leaf in by_path(self.state).items()}
        if self.state is not None and is_old(self.state):
            arrays["state_is_old"] = True
        settings = {name: np.asarray(value).tolist() for name, value in self._identity().items()}
        settings = _versions() | settings
        arrays |= {"format_version": FORMAT_VERSION, "settings": json.dumps(settings)}
        arrays = {name: array for name, array in arrays.items() if array is not None}
        write_arrays(user_path(path), arrays, compress=self.state is not None)


def _children(result: Result) -> tuple[list[tuple[Any, Any]], None]:
    fields = fields_of(result) | ({"state": None} if result._on_disk else {})
    return [(jax.tree_util.GetAttrKey(name), value) for name, value in fields.items()], None


jax.tree_util.register_pytree_with_keys(Result, _children, lambda _, children: Result(*children))


@functools.cache
def _versions() -> dict[str, str]:
    packages = "jaxssp", "jax", "jaxlib", "numpy"
    return {f"{package}_version": importlib.metadata.version(package) for package in packages}


def curve_name(result: Result, curve: str | None) -> str:
    """The curve asked for, or the least noisy one that `result` has."""
    if curve is None:
        return "cost" if result.pseudo_regret is None else "pseudo_regret"
    if getattr(result, choice("curve", curve, CURVES)) is None:
        raise ValueError(f"this result has no {curve}, as its optimum is unknown; use 'cost'")
    return curve


def load_result(path: str | os.PathLike[str]) -> Result:
    """Read a file written by `Result.save`. Its `settings` include the library versions."""
    return read_result(user_path(path))


def read_result(path: Path, upgraded: Callable[[dict[str, Any]], dict[str, Any]] = dict) -> Result:
    """Read a result. `upgraded` first converts the arrays of a file in an older layout."""
    try:
        arrays = upgraded(read_arrays(path))
        version = int(arrays["format_version"])
        if version > FORMAT_VERSION:
            raise NewerFormat(
                f"{path}: its format is {version} and this jaxssp reads up to "
                f"{FORMAT_VERSION}; upgrade"
            )
        state = {
            k.removeprefix("state/"): arrays.pop(k) for k in list(arrays) if k.startswith("state/")
        }
        groups, settings = _nest(arrays), Settings(json.loads(str(arrays["settings"])))
        old = version < 4 or "state_is_old" in arrays
        return Result(
            **{name: arrays[name] for name in ("cost", *_COUNTS)},
            regret=arrays.get("regret"),
            pseudo_regret=arrays.get("pseudo_regret"),
            diagnostics=groups.get("diagnostics", {}),
            trajectory=Transition(**groups["trajectory"]) if "trajectory" in groups else None,
            state=_state(state, old, settings.get("revision", 1)) if state else None,
            settings=settings,
            step_counts=_step_counts(arrays),
            probes=_probes(arrays),
        )
    except NewerFormat:
        raise
    except KeyError as error:
        raise ValueError(f"{path}: not a jaxssp result, as it has no {error}. {_REMEDY}") from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}. {_REMEDY}") from None


def _step_counts(arrays: dict[str, np.ndarray]) -> np.ndarray:
    """The stored step counts. Versions 1 and 2 give only a complete seed's last, and else −1."""
    if "step_counts" in arrays:
        return arrays["step_counts"]
    counts = np.full(arrays["cost"].shape, -1, np.int32)
    is_complete = (arrays["status"] == 0) & np.isfinite(arrays["cost"][..., -1])
    counts[..., -1] = np.where(is_complete, arrays["steps"], -1)
    return counts


def _probes(arrays: dict[str, np.ndarray]) -> Any:
    if "probe_layout" not in arrays:
        return None
    leaves = {int(number): x for number, x in _nest(arrays).get("probes", {}).items()}
    return _probe_files.unflattened(json.loads(str(arrays["probe_layout"])), leaves)


def _state(arrays: dict[str, np.ndarray], old: bool, revision: int) -> RunState:
    def part(name: str) -> Stored:
        own = {k.removeprefix(name): v for k, v in arrays.items() if k.startswith(name)}
        return Stored(own, old, revision) if name == ".agent_state" else Stored(own)

    counts = {name: arrays[f".{name}"] for name in ("wants_plan", *_COUNTS)}
    totals: Any = arrays[".totals.value"], arrays[".totals.remainder"]
    return RunState(part(".env_state"), part(".agent_state"), totals=Sum(*totals), **counts)  # type: ignore[arg-type]


def _nest(flat: dict[str, np.ndarray]) -> dict[str, Any]:
    """{"a/b": x} as {"a": {"b": x}}."""
    nested: dict[str, Any] = {}
    for name, array in flat.items():
        *folders, last = name.split("/")
        place = nested
        for folder in folders:
            place = place.setdefault(folder, {})
        place[last] = array
    return nested
