"""How far each tiling of a tile coding is shifted."""

import itertools
import math
from typing import Any

import numpy as np

from jaxssp._core._arguments import integer


def shifts_of(axes: int, tilings: int, displacement: Any) -> np.ndarray:
    """[tilings, axes] As shares of a tile: tiling j is shifted by j · displacement / tilings.

    By default the displacement is the first odd numbers (Miller and Glanz 1996), which keeps the
    tilings off the diagonal. Those that share a factor with `tilings` are left out, since their
    axes would get fewer shifts than the others.
    """
    if displacement is None:
        odd = (number for number in itertools.count(1, 2) if math.gcd(number, tilings) == 1)
        displacement = list(itertools.islice(odd, axes))
    if np.shape(displacement) not in ((), (axes,)):
        raise ValueError(f"displacement must be one number, or one for each of the {axes} axes")
    steps = [integer("displacement", step, low=0) for step in np.broadcast_to(displacement, axes)]
    return np.outer(np.arange(tilings), steps) % tilings / tilings
