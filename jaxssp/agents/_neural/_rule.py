"""What a frozen agent with a network plays."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxssp._core._stored import Stored, by_path, restored
from jaxssp._core._tree import pytree
from jaxssp.agents._neural._inputs import Scaling, input_of, input_size
from jaxssp.agents._neural._linear import Linear, features_of
from jaxssp.agents._neural._network import Network, Trunk
from jaxssp.agents.blocks import Rule, matmul
from jaxssp.envs._spaces import Space, State


@pytree
class NetworkRule(Rule):
    """A network, and a linear map from its last layer to Q."""

    trunk: Trunk
    apply: Partial | None  # A user's. A file holds no code, so this comes from `with_agent`.
    inputs: Array  # [0, k] Its shape says how many inputs the network takes.
    weights: Array  # [A, d + 1] The last column is the bias.
    whiten: Array | None = None  # As in `Linear`. None for `dqn`, whose layer is read as it is.
    beta: Array | None = None  # [] The factor of the bonus, or below 0 of a penalty.

    kind: ClassVar[str] = "network"

    def q_values(self, space: Space, state: State, mask: Array) -> Array:
        layer, weights = self.trunk(self.apply, input_of(space, state)), jnp.asarray(self.weights)
        if self.whiten is None:
            q_values = matmul(weights[:, :-1], layer) + weights[:, -1]
        else:
            linear = Linear(weights, jnp.asarray(self.whiten))
            q_values = linear.values(features_of(layer), mask, self.beta).q_values
        return jnp.where(mask, q_values, jnp.inf)

    def misfit(self, space: Space) -> str | None:
        if self.needs_agent:
            return "a network of your own: pass its agent to load_policy"
        shape = jnp.shape(self.weights)[:-1] + jnp.shape(self.inputs)[1:]
        if shape == (space.num_actions, input_size(space)):
            return None
        return f"a network with the actions and inputs {list(shape)}"

    def arrays(self) -> dict[str, Any]:
        prefix = "layers" if self.apply is None else "own"
        found = {prefix + path: array for path, array in by_path(self.trunk.parameters).items()}
        found |= {} if self.trunk.scaling is None else vars(self.trunk.scaling)
        rest = {name: getattr(self, name) for name in ("inputs", "weights", "whiten", "beta")}
        return found | {name: array for name, array in rest.items() if array is not None}

    @classmethod
    def of(cls, arrays: dict[str, Any]) -> Self:
        depth = sum(name.startswith("layers") for name in arrays) // 2
        layers = [(arrays[f"layers[{i}][0]"], arrays[f"layers[{i}][1]"]) for i in range(depth)]
        own = {name.removeprefix("own"): x for name, x in arrays.items() if name.startswith("own")}
        scaling = Scaling(arrays["center"], arrays["factor"]) if "center" in arrays else None
        rest = arrays["inputs"], arrays["weights"], arrays.get("whiten"), arrays.get("beta")
        return cls(Trunk(layers or Stored(own), scaling), None, *rest)

    @property
    def needs_agent(self) -> bool:
        return isinstance(self.trunk.parameters, Stored)

    def with_agent(self, agent: Any) -> "NetworkRule":
        network = getattr(agent, "network", None)
        if not isinstance(network, Network) or network.apply is None:
            raise ValueError("this policy needs the agent that has your own init and apply")
        like = jax.eval_shape(lambda: network.blank(self.inputs.shape[1]).parameters)
        stored = self.trunk.parameters
        if jax.tree.map(jnp.shape, by_path(like)) != jax.tree.map(jnp.shape, stored.arrays):
            raise ValueError("this policy's parameters are not those of this agent's network")
        trunk = Trunk(restored(stored, like), self.trunk.scaling)
        return dataclasses.replace(self, trunk=trunk, apply=network.apply)
