"""`jaxssp plot`."""

from pathlib import Path
from typing import Literal

import tyro

import jaxssp
from jaxssp._core._archive import user_path
from jaxssp.plot._canvas import COLUMN, saved_axes


def plot(
    results: tyro.conf.Positional[tuple[Path, ...]],
    out: Path = Path("regret.png"),
    labels: tuple[str, ...] = (),
    curve: Literal["pseudo_regret", "regret", "cost", "length"] | None = None,
    loglog: bool = False,
    size: tuple[float, float] | None = None,
    kind: Literal["total", "learning", "probe"] | None = None,
    against: Literal["episodes", "steps"] = "episodes",
    entry: str | None = None,
) -> int:
    """Plot saved results together.

    Args:
        results: Result files, or the folders that `jaxssp run` wrote.
        out: The picture to write; its ending sets the format.
        labels: The legend's text for each result; by default its agent or path, and its seeds.
        curve: What to plot; by default the pseudo-regret, where it is known.
        loglog: Use logarithmic axes.
        size: The width and the height in inches. By default a PDF or an SVG is 3.25 by 2.4.
        kind: The curve's running total, its mean for each episode, or the probe. By default it is
            the total, unless the optimum is unknown and no curve is named.
        against: The x axis of a learning curve or a probe.
        entry: Which of the probe's entries, if it has several.
    """
    loaded = [jaxssp.load_result(p / "result.npz" if user_path(p).is_dir() else p) for p in results]
    names = tuple(str(result.settings.get("agent")) for result in loaded)
    legend = labels or True  # True adds the number of seeds to each label.
    if not labels:
        labels = names if len(set(names)) == len(names) else tuple(map(str, results))
    if len(set(labels)) != len(loaded) or len(labels) != len(loaded):
        raise ValueError(f"{len(loaded)} results need as many different labels, not {list(labels)}")
    size = size or (COLUMN if out.suffix.lower() in (".pdf", ".svg") else None)
    named = dict(zip(labels, loaded, strict=True))
    if kind is None:
        is_unknown = curve is None and any(result.regret is None for result in loaded)
        kind = "learning" if is_unknown or curve == "length" or against == "steps" else "total"
        kind = "probe" if entry is not None else kind
    if kind == "total" and (against == "steps" or curve == "length"):
        raise ValueError("steps and lengths are for --kind learning")
    with saved_axes(out, size=size) as ax:
        if kind == "total":
            jaxssp.plot.regret(named, ax, curve=curve, loglog=loglog, legend=legend)
        elif kind == "probe":
            jaxssp.plot.probe(named, ax, name=entry, against=against, legend=legend)
        else:
            jaxssp.plot.learning(named, ax, curve=curve or "cost", against=against, legend=legend)
        if loglog and kind != "total":
            ax.set(xscale="log", yscale="log")
    print(f"wrote {out}")
    return 0
