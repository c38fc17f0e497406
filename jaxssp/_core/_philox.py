"""The run's random generator: Philox-4x32-10 (Salmon et al. 2011).

On a CPU, JAX's default generator compiles to a loop for each draw, which would take most of a
step's time. Philox compiles to straight code. JAX 0.10 cannot partition its own "philox4x32" over
devices, so before 0.12 this one stands in for it, with the same bits.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

_MULTIPLIERS = np.uint32(0xD2511F53), np.uint32(0xCD9E8D57)
_KEY_STEPS = np.uint32(0x9E3779B9), np.uint32(0xBB67AE85)
_ROUNDS = 10
_ZERO = np.uint32(0)


def _high_word(factor: np.uint32, x: Array) -> Array:
    with jax.enable_x64(True):
        wide, factor64, shift = (
            lax.convert_element_type(jnp.broadcast_to(jnp.asarray(v), x.shape), np.uint64)
            for v in (x, factor, np.uint32(32))
        )
        return lax.convert_element_type(lax.shift_right_logical(wide * factor64, shift), np.uint32)


@jax.jit
def _hash(key: Array, *counter: Array) -> tuple[Array, ...]:
    (k0, k1), (x0, x1, x2, x3) = key, jnp.broadcast_arrays(*counter)
    m0, m1 = _MULTIPLIERS
    for _ in range(_ROUNDS):
        x0, x1, x2, x3 = (
            _high_word(m1, x2) ^ x1 ^ k0,
            m1 * x2,
            _high_word(m0, x0) ^ x3 ^ k1,
            m0 * x0,
        )
        k0, k1 = k0 + _KEY_STEPS[0], k1 + _KEY_STEPS[1]
    return x0, x1, x2, x3


def _positions(shape: tuple[int, ...]) -> Array:
    return lax.iota(np.uint32, int(np.prod(shape))).reshape(shape)


def _fold_in(key: Array, data: Array) -> Array:
    return jnp.stack(_hash(key, _ZERO, _ZERO, _ZERO, jnp.asarray(data, np.uint32))[:2])


def _split(key: Array, shape: tuple[int, ...]) -> Array:
    return jnp.stack(_hash(key, _ZERO, _ZERO, _ZERO, _positions(shape))[:2], axis=-1)


def _random_bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    x0, x1, x2, x3 = _hash(key, _ZERO, _positions(shape), _ZERO, _ZERO)
    if width == 64:
        return x0.astype(np.uint64) << 32 | x1.astype(np.uint64)
    return (x0 ^ x1 ^ x2 ^ x3).astype(f"uint{width}")


_PHILOX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="philox4x32")),
    split=_split,
    random_bits=_random_bits,
    fold_in=_fold_in,  # type: ignore[arg-type]
    name="jaxssp_philox",
    tag="philox",
)


def philox_key(words: Array) -> Array:
    """The key that is made of `words`: [2] uint32."""
    impl: Any = _PHILOX if jax.__version_info__ < (0, 12) else "philox4x32"
    return jax.random.wrap_key_data(words, impl=impl)


def as_run_key(leaf: Any) -> Any:
    """Convert a "philox4x32" key to the generator that a run uses. Other leaves pass unchanged.

    An agent can then replace a key in its memory with one that the run gives it.
    """
    is_key = jnp.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)
    if is_key and jax.random.key_impl(leaf) == "philox4x32":
        return philox_key(jax.random.key_data(leaf))
    return leaf
