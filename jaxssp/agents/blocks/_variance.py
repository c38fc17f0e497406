"""The weight of a step in a variance-weighted regression."""

import jax.numpy as jnp
from jax import Array

from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tree import Scalar


@usual_promotion
def inverse_variance(
    mean: Scalar, square: Scalar, bonus: Scalar, bound: Scalar, least_deviation: Scalar
) -> Array:
    """1 / σ², where σ² is an estimate of the variance of V(s') that errs on the high side.

        σ² = max([square − mean²]_[0, B²] + min(B · bonus, B²), (least_deviation · B)²)

    Args:
        mean: The fit of V(s').
        square: The fit of V(s')².
        bonus: How far off `mean` may be.
        bound: B, the scale of V.
        least_deviation: The least σ, as a share of B.

    >>> float(inverse_variance(1.0, 3.0, 0.5, 4.0, 0.01))
    0.25
    """
    fitted = jnp.clip(square - mean**2, 0, bound**2)
    doubt = bound * jnp.minimum(bonus, bound)
    return 1 / jnp.maximum(fitted + doubt, (least_deviation * bound) ** 2)
