"""One cell's files, each a `Result` of some of its seeds.

`part-*` holds a finished tile until it is merged into `result.npz`, and `earlier-*` the result of a
run of another extent. The checkpoints also hold the seeds' states: `running-*` of a tile under way,
and `state-*` of a finished one.
"""

import dataclasses
import functools
import json
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxssp._core._archive import NewerFormat
from jaxssp._core._arguments import fields_of
from jaxssp._core._status import Status
from jaxssp._rollout._loop import RunState
from jaxssp._rollout._result import OnDisk, Result, Settings, read_result
from jaxssp._sweep import _tiles
from jaxssp.experiment import _older
from jaxssp.experiment._manifest import CellRecord, Extent

_CHECKPOINT = re.compile(r"(?:running|state)-(\d+)-(\d+)-(\w+)\.npz")
_FROM_RECORD = re.compile(r"engine|revision|max_horizon|hash_.*")


class _Piece(NamedTuple):
    run: Extent
    seeds: np.ndarray
    result: Result

    def where(self, kept: np.ndarray) -> "_Piece":
        return _Piece(self.run, self.seeds[kept], self.result.take(kept))


def read(path: Path) -> tuple[Result, dict[str, Any] | None]:
    """Return a file's result and its label, which names its cell and run. Format 1 has no label."""
    result = read_result(path, _older.as_result)
    text = result.settings.pop("label", None)
    return result, _older.label(json.loads(text)) if text else None


def _seeds_in(pieces: list[_Piece]) -> np.ndarray:
    return np.concatenate([[], *(piece.seeds for piece in pieces)])


def _gathered(pieces: list[_Piece], seeds: np.ndarray) -> Result | None:
    """One result of `seeds`, in their order, from `pieces`. None if a seed is missing."""
    held, rows = np.unique(_seeds_in(pieces), return_index=True)
    if not pieces or not np.isin(seeds, held).all():
        return None
    return _tiles.join([piece.result for piece in pieces]).take(rows[np.searchsorted(held, seeds)])


class Store:
    """Reads and writes one cell's files for `run`. `runs` lists all runs begun in the folder."""

    def __init__(self, path: Path, record: CellRecord, run: Extent, runs: Sequence[Extent]) -> None:
        self.path = path.absolute()
        self.record = record
        self.run = run
        self._runs = runs
        self._known: dict[Path, _Piece] = {}
        self.damage: dict[Path, str] = {}  # For each file that could not be used, the reason.

    def _read(self, path: Path) -> _Piece:
        result, label = read(path)
        if label is None:
            label = _older.label_for(result, self.path.name, dataclasses.asdict(self.record))
        key = CellRecord(**label["record"]).key
        if label["folder"] != self.path.name or key != self.record.key:
            raise ValueError(f"{path}: it belongs to another cell. Run the sweep again")
        if result.state is not None and "hash_version" in self.record.settings:
            # A cell of format 4 has current features. Clear the flag so that its states can join.
            memory = dataclasses.replace(result.state.agent_state, is_old=False)
            state = dataclasses.replace(result.state, agent_state=memory)
            result = dataclasses.replace(result, state=state)
        seeds = result.settings.pop("first_seed", 0) + np.arange(len(result.status))
        return _Piece(Extent(**label["run"]), seeds, result)

    def _save(self, result: Result, path: Path, **more: int) -> None:
        label = {"folder": self.path.name, "record": self.record, "run": self.run}
        text = json.dumps(label, default=fields_of)
        settings = Settings(result.settings, label=text, **more)
        dataclasses.replace(result, settings=settings).save(path)

    def _finished(self) -> list[_Piece]:
        """Read the finished seeds that were recorded at this run's points.

        A seed that ran under another step limit counts only if neither limit would stop it.
        """
        for pattern in "result.npz", "earlier-*.npz", "part-*.npz":
            for path in sorted(set(self.path.glob(pattern)) - self._known.keys()):
                try:
                    self._known[path] = self._read(path)
                except NewerFormat:
                    raise
                except ValueError as error:
                    self.damage[path] = str(error)
        found = []
        for piece in self._known.values():
            result = piece.result
            stopped = (result.status == Status.STEP_LIMIT) | (result.steps > self.run.max_steps)
            if piece.run.points == self.run.points:
                found.append(piece if piece.run == self.run else piece.where(~stopped))
        return found

    def missing(self, num_seeds: int) -> np.ndarray:
        """The seeds still to compute."""
        return np.setdiff1d(np.arange(num_seeds), _seeds_in(self._finished()))

    def result(self, num_seeds: int) -> Result:
        """The result of the first `num_seeds` seeds. Their states are read on demand."""
        result = self._joined(num_seeds)
        unread = Store(self.path, self.record, self.run, self._runs)
        states = functools.partial(unread._final_states, result.steps, result.plans)
        hashes = {k: result.settings.pop(k) for k in list(result.settings) if k.startswith("hash_")}
        return dataclasses.replace(result, state=OnDisk(states, np.arange(num_seeds), hashes))

    def _joined(self, num_seeds: int) -> Result:
        result = _gathered(self._finished(), np.arange(num_seeds))
        if result is None:
            unfinished = (
                f"{self.record.title} in {self.path} is not finished: run the sweep again. All "
                "hosts must share this folder, and nothing else may change it"
            )
            raise ValueError(next(iter(self.damage.values()), unfinished))
        settings = Settings(result.settings, max_steps=self.run.max_steps, num_seeds=num_seeds)
        for name, value in self.record.settings.items():
            if _FROM_RECORD.fullmatch(name) and value is not None:
                settings[name] = value
        return dataclasses.replace(result, settings=settings)

    def merge(self, num_seeds: int) -> None:
        """Merge this run's seeds into `result.npz`, and only then remove the files it replaces."""
        path = self.path / "result.npz"
        held = np.unique(_seeds_in(self._finished()))
        count = max(num_seeds, int(np.sum(held == np.arange(len(held)))))
        present = self._known.get(path)
        if present is None or (present.run, len(present.seeds)) != (self.run, count):
            merged = self._joined(count)
            if present is not None and present.run != self.run:
                self._known[path.replace(self.path / f"earlier-{present.run.tag}.npz")] = present
            self._save(merged, path)
            self._known[path] = _Piece(self.run, np.arange(count), merged)
        for other, piece in list(self._known.items()):
            if other != path and piece.run == self.run and piece.seeds[-1] < count:
                other.unlink()
                del self._known[other]
        for other, seeds in self._listed_checkpoints():
            if other.name.startswith("running") and seeds.stop <= count:
                other.unlink()

    @functools.cached_property
    def _checkpoints(self) -> list[tuple[Path, range]]:
        return self._listed_checkpoints()

    def _listed_checkpoints(self) -> list[tuple[Path, range]]:
        """The checkpoints that this run can resume from, the furthest first, with their seeds."""
        reach = {r.tag: (r.points[-1], r.max_steps) for r in self._runs if r.leads_to(self.run)}
        matches = (_CHECKPOINT.fullmatch(path.name) for path in self.path.glob("*.npz"))
        found = [match for match in matches if match and match[3] in reach]
        found.sort(key=lambda match: (reach[match[3]], match[0]), reverse=True)
        return [(self.path / match[0], range(int(match[1]), int(match[2]))) for match in found]

    def resume(self, seeds: range, tile: _tiles.Tile, lane: int) -> None:
        """Load each seed's furthest undamaged checkpoint into `tile`, from `lane` on."""
        waiting = np.array(seeds)
        for path, held in self._checkpoints:
            if held.start < seeds.stop and seeds.start < held.stop and np.isin(waiting, held).any():
                try:
                    piece = self._read(path)
                    if not piece.run.leads_to(self.run):
                        raise ValueError("it belongs to another run")
                    piece = piece.where(np.isin(piece.seeds, waiting))
                    tile.restore(piece.result, piece.seeds - seeds.start + lane)
                    waiting = np.setdiff1d(waiting, piece.seeds)
                except ValueError as error:
                    warn_of_damage(path, str(error))

    def _final_states(self, steps: Any, plans: Any, seeds: np.ndarray) -> RunState | None:
        """Read the final states of `seeds`, or return None if one was not kept.

        A stored state counts only if its numbers of steps and plans equal `steps` and `plans`.
        """
        pieces = []
        for path in self.path.glob(f"state-*-{self.run.points[-1]}x*.npz"):
            match = _CHECKPOINT.fullmatch(path.name)
            if match and ((seeds >= int(match[1])) & (seeds < int(match[2]))).any():
                piece = self._read(path)
                run, held, result = piece.where(np.isin(piece.seeds, seeds))
                same = (result.steps == steps[held]) & (result.plans == plans[held])
                # Files may differ in their curves and diagnostics, so these are left out.
                bare: Any = dict.fromkeys(vars(result)) | {
                    "state": result.state,
                    "episodes": 0,
                    "diagnostics": {},
                }
                pieces.append(_Piece(run, held, Result(**bare)).where(same))
        found = _gathered(pieces, seeds)
        return None if found is None else found.state

    def save(self, kind: str, seeds: range, result: Result) -> None:
        """Write the `result` of `seeds` to a file of `kind` "running", "state" or "part"."""
        self._save(result, self._path(kind, seeds), first_seed=seeds.start)

    def finish(self, seeds: range, result: Result, keep_state: bool, num_seeds: int) -> None:
        """Save a tile's results, and its state if it is to be kept or a seed ran out of steps."""
        if keep_state or np.any(result.status == Status.STEP_LIMIT):
            self.save("state", seeds, result)
        result, whole = dataclasses.replace(result, state=None), self.path / "result.npz"
        if len(seeds) == num_seeds and not whole.exists():  # There is nothing to merge.
            self._save(result, whole, max_steps=self.run.max_steps, num_seeds=num_seeds)
        else:
            self.save("part", seeds, result)
        self._path("running", seeds).unlink(missing_ok=True)

    def _path(self, kind: str, seeds: range) -> Path:
        return self.path / f"{kind}-{seeds.start}-{seeds.stop}-{self.run.tag}.npz"


def warn_of_damage(path: Path, message: str) -> None:
    cause = message.removeprefix(f"{path}: ").rsplit(". ", 1)[0]  # Drop the advice at the end.
    warnings.warn(f"{path}: {cause}; computing it again", RuntimeWarning, stacklevel=1)
