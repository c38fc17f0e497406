"""The structures that features can have, and the arithmetic that each one makes cheap.

A structure says in what *compact* form a state's features are kept, and what shape their Gram
matrix Λ has. A batch of n states has one more axis, at the end.

| Structure | Compact form | Λ                  |
|-----------|--------------|--------------------|
| `Dense`   | [d, A]       | [d, d]             |
| `Copies`  | [k, 1]       | [A, k, k] blocks   |
| `Sparse`  | [k, 1]       | as for `Copies`    |
| `OneHot`  | [] the state | diagonal           |

The last two also give the indices of their active features, for agents that need nothing else.
"""

import abc
import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._identity import built_in
from jaxssp._core._numerics import fold, matmul


@dataclasses.dataclass(frozen=True)
class Structure(abc.ABC):
    """How a space keeps its features. `kind` is "dense", "copies", "sparse" or "one-hot"."""

    num_actions: int
    dim: int

    kind: ClassVar[str]
    is_binary = True  # Sparse features all have one value, so their indices say all.

    @abc.abstractmethod
    def expanded(self, compact: Array) -> Array:
        """[A, d] φ(state, ·)."""

    @property
    def active(self) -> int | None:
        """m, if that many features are active in each state, and their indices are known."""
        return None

    @property
    def blocks(self) -> int | None:
        """How many diagonal blocks Λ has, or None if it is kept whole."""
        return None


class Factored(Structure):
    """Features whose Λ is kept as a matrix, or as its diagonal blocks, and factored as LLᵀ."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """The shape of one state's compact form."""

    @abc.abstractmethod
    def predict(self, weights: Array, compact: Array) -> Array:
        """[A] φ(state, ·)ᵀw."""

    @abc.abstractmethod
    def in_block(self, compact: Array, action: Array) -> tuple[Array, Array | None]:
        """The part of φ(state, action) that can differ from zero, and the block that it is in."""

    @abc.abstractmethod
    def predictions(self, weights: Array, batch: Array) -> Array:
        """[A, n] φᵀw."""

    @abc.abstractmethod
    def widths(self, whiten: Array, batch: Array) -> Array:
        """[A, n] ‖φ‖_{Λ⁻¹}, from L⁻¹."""

    @abc.abstractmethod
    def chosen(self, batch: Array, is_chosen: Array) -> Array:
        """[d, n] φ of the one action that `is_chosen` [A, n] marks, or 0 where it marks none."""


@built_in
class Dense(Factored):
    """Any features."""

    kind = "dense"

    @property
    def shape(self) -> tuple[int, int]:
        return self.dim, self.num_actions

    def expanded(self, compact: Array) -> Array:
        return compact.T

    def predict(self, weights: Array, compact: Array) -> Array:
        return fold(jnp.add, compact.T * weights, axis=1)

    def in_block(self, compact: Array, action: Array) -> tuple[Array, None]:
        return compact.T[action], None

    def predictions(self, weights: Array, batch: Array) -> Array:
        return matmul(weights, batch.reshape(self.dim, -1)).reshape(self.num_actions, -1)

    def widths(self, whiten: Array, batch: Array) -> Array:
        whitened = matmul(whiten, batch.reshape(self.dim, -1))
        return jnp.sqrt(fold(jnp.add, jnp.square(whitened))).reshape(self.num_actions, -1)

    def chosen(self, batch: Array, is_chosen: Array) -> Array:
        return fold(jnp.add, jnp.where(is_chosen, batch, 0), axis=1)


@built_in
class Copies(Factored):
    """Each action has its own copy of the same k features of the state, so that d = A·k.

    That saves a factor of A in Λ, and of A² in the next states and in most of the work.
    """

    kind: ClassVar[str] = "copies"

    @property
    def size(self) -> int:
        """k"""
        return self.dim // self.num_actions

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, 1

    @property
    def blocks(self) -> int:
        return self.num_actions

    def expanded(self, compact: Array) -> Array:
        return jnp.kron(jnp.eye(self.num_actions), compact.T)

    def predict(self, weights: Array, compact: Array) -> Array:
        return fold(jnp.add, weights.reshape(-1, self.size) * compact.T, axis=1)

    def in_block(self, compact: Array, action: Array) -> tuple[Array, Array]:
        return compact[:, 0], action

    def predictions(self, weights: Array, batch: Array) -> Array:
        return matmul(weights.reshape(-1, self.size), batch[:, 0])

    def widths(self, whiten: Array, batch: Array) -> Array:
        whitened = matmul(whiten.reshape(-1, self.size), batch[:, 0])
        return jnp.sqrt(fold(jnp.add, whitened.reshape(*whiten.shape[:2], -1) ** 2, axis=1))

    def chosen(self, batch: Array, is_chosen: Array) -> Array:
        return jnp.where(is_chosen[:, None], batch[:, 0], 0).reshape(self.dim, -1)


@built_in
@dataclasses.dataclass(frozen=True)
class Sparse(Copies):
    """Copies of k features, of which m are active in each state."""

    count: int
    is_binary: bool = True
    is_reshifted: bool = False  # They are tilings that jaxssp 0.3 shifted otherwise.

    kind = "sparse"

    @property
    def active(self) -> int:
        return self.count


@built_in
class OneHot(Structure):
    """Feature s·A + a is 1 for the pair (s, a) alone. Λ is diagonal, and its sums are counts."""

    kind = "one-hot"

    @property
    def active(self) -> int:
        return 1

    def expanded(self, compact: Array) -> Array:
        return jax.nn.one_hot(compact * self.num_actions + jnp.arange(self.num_actions), self.dim)
