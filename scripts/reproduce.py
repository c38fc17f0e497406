"""Put each regret bound to an experiment that could fail, and write figures and a table."""

import sys
import time
import warnings
from pathlib import Path

import tyro
from matplotlib.figure import Figure
from studies import (
    adaptive,
    constants,
    control,
    frozen,
    horizon,
    logarithmic,
    published,
    reduction,
    sizes,
    square_root,
)
from studies.tools import Budget, as_markdown

STUDIES = {
    "square-root": square_root.study,
    "logarithmic": logarithmic.study,
    "horizon": horizon.study,
    "sizes": sizes.study,
    "reduction": reduction.study,
    "constants": constants.study,
    "adaptive": adaptive.study,
    "control": control.benchmark,
    "held-out": control.held_out,
    "frozen": frozen.study,
    "published": published.study,
}


def main(
    studies: tyro.conf.Positional[tuple[str, ...]] = tuple(STUDIES),
    out: Path = Path("out/reproduce"),
    quick: bool = False,
) -> None:
    """Write OUT/STUDY.png for each study, and their findings as OUT/findings.md.

    Args:
        studies: The studies to run.
        out: The folder to write to.
        quick: Use few seeds and episodes. It tests the script, and is evidence of nothing.
    """
    if unknown := set(studies) - set(STUDIES):
        sys.exit(f"unknown studies {sorted(unknown)}; choose from {', '.join(STUDIES)}")
    warnings.simplefilter("error", RuntimeWarning)  # A failed seed ends the script.
    out.mkdir(parents=True, exist_ok=True)
    tables = []
    for name in studies:
        started, figure = time.perf_counter(), Figure((13, 4.8), layout="constrained")
        tables.append(f"## {name}\n\n{as_markdown(STUDIES[name](figure, Budget(quick)))}\n")
        if quick:
            figure.suptitle("Quick mode: too small to show anything")
        figure.savefig(out / f"{name}.png", dpi=100)
        (out / "findings.md").write_text("\n".join(tables), encoding="utf-8")
        print(f"{tables[-1]}\n{time.perf_counter() - started:.0f} s\n", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
