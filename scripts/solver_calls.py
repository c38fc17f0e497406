"""Finding the calls of a solver, in a program lowered for CUDA, that take the seeds in turn."""

import math
import re

_CALL = re.compile(r"custom_call @(cu\w+)\(.*?: \(tensor<([\dx]+)x\w+>")
_LARGEST_JACOBI = 32


def calls_in_turn(program: str, seeds: int) -> list[str]:
    """Each such call of that StableHLO text, with the shape of its first argument."""
    found = []
    for name, shape in _CALL.findall(program):
        if name.startswith("cusolver"):
            *batch, rows, columns = map(int, shape.split("x"))
            if math.prod(batch) % seeds or not _is_batched(name, rows, columns):
                found.append(f"{name} on {shape}")
    return found


def _is_batched(name: str, rows: int, columns: int) -> bool:
    """As jaxlib decides it. A solver that is not listed here counts as one that is not."""
    if "getrf" in name:
        return rows == columns
    return "potrf" in name or ("syevd" in name and rows <= _LARGEST_JACOBI)
