"""Converting the manifests and files of formats 1 and 2, and judging the cells of 1 to 3."""

import csv
import hashlib
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxssp._core._archive import user_path
from jaxssp._rollout._result import Result
from jaxssp.envs._features._named import KINDS
from jaxssp.experiment._cell import Cell


def manifest(version: int, stored: dict[str, Any]) -> dict[str, Any]:
    """Convert a manifest of format 1 or 2 to the fields of `Manifest`."""
    cells = stored["cells"]
    if version == 1:
        points = stored["run"]["points"]
        settings = next(iter(cells.values()))["settings"]
        run = {"points": points, "max_steps": settings["max_steps"], "asked": points}
        shown = [{"cell": cell["cell"], "folder": name} for name, cell in cells.items()]
        report = {"seeds": stored["seeds"], "run": run, "cells": shown}
        stored = stored["run"] | {"runs": [run], "report": report, "is_pending": False}
    records = {name: _record(name, cell, stored["seed"]) for name, cell in cells.items()}
    return stored | {"cells": records}


def label(fields: dict[str, Any]) -> dict[str, Any]:
    """Convert a file's label, which names the file's cell and run, to the current fields."""
    if "work" not in fields:
        return fields
    record = _record(fields["folder"], fields["work"], fields["seed"])
    return {"folder": fields["folder"], "record": record, "run": fields["run"]}


def label_for(result: Result, folder: str, record: dict[str, Any]) -> dict[str, Any]:
    """Make a label for a file of format 1, which has none.

    The label names `folder` only if the file's settings match `record`, so that a stray file is
    refused.
    """
    own = record["settings"]
    settings = result.settings
    points = result.episodes.tolist()
    shared = own.keys() & settings.keys() - {"max_steps"}
    is_own = own.get("revision") == 0 and all(own[name] == settings[name] for name in shared)
    run = {"points": points, "max_steps": settings.get("max_steps"), "asked": points}
    return {"folder": folder if is_own else None, "record": record, "run": run}


def _record(name: str, cell: dict[str, Any], seed: int) -> dict[str, Any]:
    """Convert an old cell to the fields of `CellRecord`.

    The agent's revision was not stored: it is 0 for a cell begun in format 1, and 1 in format 2.
    """
    settings = cell["settings"] | {"seed": seed, "engine": cell.get("engine", "jax")}
    settings.update(tile_width=cell["tile_width"], max_horizon=cell.get("max_horizon"))
    settings.update({f"hash_{part}": value for part, value in cell.get("code", {}).items()})
    if settings["per_seed"] and " num_episodes=" in cell["title"]:
        # The agent's option `num_episodes` was stored over the run's setting of that name.
        settings["agent_num_episodes"] = settings["num_episodes"]
    if cell.get("units", 1) == 1:
        settings["revision"] = 0
    elif "hash_agent" not in settings:
        settings["revision"] = 1
    if not cell.get("agent_fingerprint"):
        settings["hash_source"] = cell["fingerprint"]
    else:
        settings["hash_problem_data"], _, words = cell["fingerprint"].partition(" ")
        settings["problem_words"] = words
        if words:  # Of a built-in problem's functions, no hash was kept.
            settings.update(hash_problem="unknown", hash_libraries="version 2")
        if settings["agent"] == "optimal":
            settings["hash_agent_data"] = cell["agent_fingerprint"]
    return {"title": cell["title"], "label": name, "settings": settings}


def may_be_wrong(settings: dict[str, Any], computed: dict[str, Any]) -> bool:
    """Whether a cell from before version 4 may hold another problem's numbers.

    Their hashes missed a `side` given for each axis, and a user's features on a problem with
    built-in noise. Two different problems could then share one cell.

    Args:
        settings: The settings under which the cell was begun.
        computed: The settings in one of the cell's files.
    """
    begun, used = (
        {k: v for k, v in s.items() if k.startswith("env_")} for s in (settings, computed)
    )
    has_sides = any(name.endswith("side") and np.ndim(value) for name, value in begun.items())
    has_own_features = begun.get("env_features") not in (None, "one-hot", *KINDS)
    is_hidden = has_own_features and bool(settings.get("problem_words"))
    is_shared = "agent" in computed and begun != used  # A checkpoint of version 2 has no settings.
    return "hash_version" not in settings and (has_sides or is_hidden or is_shared)


def has_source(settings: dict[str, Any], source: Any) -> bool:
    """Whether a cell of format 1 came from this problem name or file, the only thing it hashed."""
    if "hash_source" not in settings or not isinstance(source, str | Path):
        return False
    path = user_path(source)
    content = path.read_bytes() if path.suffix else str(source).encode()
    return settings["hash_source"] == hashlib.sha256(content).hexdigest()


def as_result(arrays: dict[str, Any]) -> dict[str, Any]:
    """Convert a checkpoint of format 2, a tile's raw arrays, to a result's. Others pass as is."""
    if "name" not in arrays:
        return arrays
    text = str(arrays["label"])
    first_seed = int(str(arrays["name"]).split("-")[1])
    found = {re.sub(r"^\.state", "state/", path): array for path, array in arrays.items()}
    found.update({name: arrays[f".state.{name}"] for name in ("status", "steps", "plans")})
    found.update(cost=arrays[".curves"][..., 0], regret=arrays[".curves"][..., 1])
    found["pseudo_regret"] = arrays[".curves"][..., 2]
    found["episodes"] = np.array(json.loads(text)["run"]["points"])
    return found | {"settings": json.dumps({"label": text, "first_seed": first_seed})}


def reported_cells(folder: Path) -> list[Cell]:
    """The cells of an old report that kept no list of its files, read from its `cells.csv`."""

    def parts(title: str) -> tuple[str, dict[str, Any]]:
        name, *pairs = re.split(r" (\w+)=", title.removeprefix("'"))
        return name, dict(zip(pairs[::2], map(_number_or_text, pairs[1::2]), strict=True))

    try:
        rows = csv.DictReader((folder / "cells.csv").read_text("utf-8").splitlines())
        titles = [(row["problem"], row["agent"]) for row in rows if "worst_seed" in row]
    except (OSError, ValueError, KeyError):
        return []
    return [Cell(*parts(problem), *parts(agent)) for problem, agent in titles]


def _number_or_text(text: str) -> Any:
    return json.loads(text) if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?", text) else text
