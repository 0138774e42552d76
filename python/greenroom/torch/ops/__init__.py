"""The rules that lower ATen's ops, a module for each family. Importing them registers them."""

from greenroom.torch.ops import (
    activations,
    arithmetic,
    attention,
    convolutions,
    creation,
    indexing,
    losses,
    normalization,
    pools,
    products,
    reductions,
    strided,
    views,
)

__all__ = [
    "activations",
    "arithmetic",
    "attention",
    "convolutions",
    "creation",
    "indexing",
    "losses",
    "normalization",
    "pools",
    "products",
    "reductions",
    "strided",
    "views",
]
