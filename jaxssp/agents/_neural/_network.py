"""The network that turns an input into features: the default one or a user's, and its training."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from jaxssp._core._arguments import integer, positive
from jaxssp._core._tree import Scalar, pytree, pytree_around_users_code
from jaxssp.agents._neural._inputs import Scaling, Spread
from jaxssp.agents._settings import Configured, optional, setting
from jaxssp.agents.blocks import matmul

Parameters = Any
"""Any pytree of float arrays."""

Init = Callable[[Array, Array], Parameters]
Apply = Callable[[Parameters, Array], Array]

MAX_WIDTH = 1024
_WIDTH, _DEPTH = 64, 2
_FIRST_GAIN = 0.7  # A smooth first layer is slow to fit inputs that are only noise.
_SLOWING_AFTER = 10_000  # Updates. The default step size then falls as 1 / √updates.
_WEIGHT_DECAY = 0.05


def _boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value


@pytree_around_users_code
class Trunk:
    """A network up to its last hidden layer, at one moment of its training."""

    parameters: Parameters
    scaling: Scaling | None  # None if inputs are not scaled.

    def __call__(self, apply: Partial | None, inputs: Array) -> Array:
        """[..., d] The last layer for `inputs` [..., k]. `apply` is a user's, or None."""
        inputs = inputs if self.scaling is None else self.scaling(inputs)
        if apply is None:
            for weights, biases in self.parameters:
                inputs = jax.nn.relu(matmul(inputs, weights) + biases)
            return inputs
        one = functools.partial(apply, self.parameters)
        found = jax.vmap(one)(inputs.reshape(-1, inputs.shape[-1]))
        return found.reshape(*inputs.shape[:-1], -1).astype(float)


@pytree
class Network(Configured):
    """The settings of a network and of its optimizer. Those that do not apply are None or empty."""

    width: int | None = setting(optional(functools.partial(integer, high=MAX_WIDTH)), static=True)
    depth: int | None = setting(optional(functools.partial(integer, high=16)), static=True)
    learning_rate: Scalar = setting(optional(positive))
    scale_inputs: bool = setting(_boolean, static=True)
    functions: tuple[Partial, ...] = setting()  # A user's init and apply.
    own_optimizer: tuple[Partial, ...] = setting()  # Its init and update.

    @classmethod
    def of(cls, options: dict[str, Any], default_rate: float) -> Self:
        """From the arguments of `lsvi_neural` or `dqn`."""
        init, apply, optimizer = options["init"], options["apply"], options["optimizer"]
        is_own = init is not None or apply is not None
        if is_own and not (callable(init) and callable(apply)):
            raise TypeError(
                "a network of your own needs two functions: init(key, x) and apply(parameters, x)"
            )
        if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
            raise TypeError(
                f"optimizer must be one of optax's, such as optax.adam(1e-3), not {optimizer!r}"
            )
        defaults: dict[str, Any] = {"scale_inputs": not is_own}
        defaults |= {} if is_own else {"width": _WIDTH, "depth": _DEPTH}
        defaults |= {"learning_rate": default_rate} if optimizer is None else {}
        settings = options | {k: v for k, v in defaults.items() if options[k] is None}
        settings["functions"] = (Partial(init), Partial(apply)) if is_own else ()
        settings["own_optimizer"] = tuple(map(Partial, optimizer or ()))
        return cls.from_settings(settings)

    def _validated(self) -> Self:
        if any(bool(self.functions) != (size is None) for size in (self.width, self.depth)):
            raise ValueError("width and depth size the default network, and not one of your own")
        if bool(self.own_optimizer) != (self.learning_rate is None):
            raise ValueError("learning_rate is the default optimizer's: give your own its own")
        return self

    @property
    def apply(self) -> Partial | None:
        return self.functions[1] if self.functions else None

    @property
    def optimizer(self) -> optax.GradientTransformation:
        if self.own_optimizer:
            return optax.GradientTransformation(*self.own_optimizer)

        def rate(updates: Array) -> Array:
            return jax.lax.rsqrt(1 + updates.astype(float) / _SLOWING_AFTER) * self.learning_rate

        return optax.adamw(rate, weight_decay=_WEIGHT_DECAY)

    def drawn(self, key: Array, size: int) -> Parameters:
        """New parameters, for inputs of that size."""
        if self.functions:
            return jax.tree.map(_as_float, self.functions[0](key, jnp.zeros(size)))
        assert self.width is not None and self.depth is not None
        sizes = itertools.pairwise([size] + [self.width] * self.depth)
        keys, layers = jax.random.split(key, self.depth + 1), []
        for own, (inputs, outputs) in zip(keys[1:], sizes, strict=True):
            weights = jax.random.normal(own, (inputs, outputs), jnp.float32).astype(float)
            layers.append((weights / inputs**0.5, jnp.zeros(outputs)))
        # Biases spread the first layer's kinks over the inputs' range.
        biases = jax.random.uniform(keys[0], (self.width,), jnp.float32, -1, 1).astype(float)
        return [(_FIRST_GAIN * layers[0][0], biases), *layers[1:]]

    def blank(self, size: int) -> Trunk:
        """Zeros in the shape of the network, which stand in until a plan has a key to draw it."""
        shapes = jax.eval_shape(lambda: self.drawn(jax.random.key(0), size))
        return self.trunk(jax.tree.map(jnp.zeros_like, shapes), Spread.empty(size))

    def trunk(self, parameters: Parameters, spread: Spread) -> Trunk:
        return Trunk(parameters, spread.scaling() if self.scale_inputs else None)

    def output_size(self, size: int) -> int:
        """d. Raises ValueError if a user's network does not give one vector."""
        if self.apply is None:
            assert self.width is not None
            return self.width
        apply = self.apply
        found = jax.eval_shape(lambda: apply(self.drawn(jax.random.key(0), size), jnp.zeros(size)))
        if getattr(found, "ndim", None) != 1 or not 0 < found.size <= MAX_WIDTH:
            raise ValueError(
                "apply(parameters, x) must give the last hidden layer for one input, as a vector "
                f"of up to {MAX_WIDTH:,} numbers, not {jax.tree.map(jnp.shape, found)}"
            )
        return found.size

    def updated(self, loss: Callable[[Any], Array], parameters: Any, state: Any) -> tuple[Any, Any]:
        """The parameters and the optimizer's state after one step on `loss`."""
        updates, state = self.optimizer.update(jax.grad(loss)(parameters), state, parameters)
        return optax.apply_updates(parameters, updates), state


def _as_float(leaf: Any) -> Array:
    if not jnp.issubdtype(kind := jnp.result_type(leaf), jnp.floating):
        raise TypeError(f"init(key, x) must give arrays of floats to train, but one is {kind}")
    return jnp.asarray(leaf, float)
