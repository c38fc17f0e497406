"""Progress on standard error: a bar on a terminal, and a few lines in a log."""

import math
import sys
from typing import Any

from tqdm import tqdm

_LOGGED_LINES, _LOGGED_SECONDS = 5, 10


class _Lines(tqdm):
    """A bar for a log, which cannot be redrawn: each update is a line of its own."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            print(self, file=self.fp, flush=True)
        return True


def bar(total: int | None, **options: Any) -> tqdm:
    """A progress bar with tqdm's `options`. The total is None where it is not known."""
    if sys.stderr is None or sys.stderr.isatty():
        return tqdm(total=total, **options)
    if total is None:
        return _Lines(**options, mininterval=_LOGGED_SECONDS)
    return _Lines(
        total=total, **options, miniters=total / _LOGGED_LINES, maxinterval=math.inf, ascii=True
    )
