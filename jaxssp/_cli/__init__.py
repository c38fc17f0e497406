"""The `jaxssp` command.

Exit codes: 0 done, 1 some seeds failed, 2 a mistake, 130 interrupted, 143 terminated.

The library refuses a wrong value with a ValueError, so that gets one line and exit code 2. A
TypeError does so only inside `reading_input`. Anywhere else it is a bug, and keeps its traceback.
"""

import sys
import warnings
from collections.abc import Sequence

import tyro

import jaxssp
from jaxssp._cli._doctor import doctor
from jaxssp._cli._plot import plot
from jaxssp._cli._run import run
from jaxssp._cli._solve import solve
from jaxssp._cli._sweep import sweep
from jaxssp._core import _cache
from jaxssp._fused import BuildError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and turn a user's mistake into one short message."""
    if arguments is None:  # Run as a program, so JAX's settings are ours to change.
        _cache.keep_xla_programs()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r".*\d+ of \d+ seeds failed")  # The summary says so.
            warnings.showwarning = lambda text, *_, **__: print(f"warning: {text}", file=sys.stderr)
            return tyro.extras.subcommand_cli_from_dict(
                {"run": run, "solve": solve, "sweep": sweep, "plot": plot, "doctor": doctor},
                prog="jaxssp",
                description=jaxssp.__doc__,
                args=arguments,
            )
    except (ValueError, OSError, MemoryError, BuildError) as error:
        print(f"jaxssp: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("jaxssp: interrupted", file=sys.stderr)
        return 130
