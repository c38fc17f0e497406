"""Features that the same call built otherwise in jaxssp 0.3, whose files do not record them."""

import warnings

import jax

from jaxssp.envs._features._boxes import Box
from jaxssp.envs._features._structures import Sparse
from jaxssp.envs._spaces import Space

OLDER_SIZES = (
    "It was stored by jaxssp 0.3 or earlier, where named features had other default sizes: "
    "mountain_car(features, side=6, tilings=4), or with_features(env, name, side=4)"
)


def check_features_as_stored(space: Space, what: str) -> None:
    """Refuse or warn of using a policy or a state from 0.3 where its features may have changed."""
    if isinstance(space.structure, Sparse) and space.structure.is_reshifted:
        raise ValueError(
            f"this {what} was stored by jaxssp 0.3 or earlier, which shifted these tilings "
            "otherwise. Build the features as they were: tile_features(..., displacement=[1, 3, "
            "5, ...]), with an odd number for each axis, or tile_coding(..., displacement=1)"
        )
    nodes = jax.tree.leaves(space, is_leaf=lambda node: isinstance(node, Box))
    if any(isinstance(node, Box) and node.parts for node in nodes):
        warnings.warn(
            f"this {what} was stored by jaxssp 0.3 or earlier, which gave a flat box's bounds to a "
            "dictionary's keys in sorted order. It acts as it did only if this box does the same",
            stacklevel=1,
        )
