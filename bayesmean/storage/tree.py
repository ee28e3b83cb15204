"""Nested dicts and lists of numbers, text and arrays, as JSON values and named arrays, and back."""

from typing import Any

import numpy as np

from bayesmean.storage.netcdf import Arrays


def flatten(tree: Any, arrays: Arrays, path: str = "") -> Any:
    """The JSON values of a tree. Its arrays go into ``arrays``, under their paths."""
    match tree:
        case np.generic():
            return flatten(tree.item(), arrays, path)
        case float() if not np.isfinite(tree):
            return {"kind": "number", "value": str(tree)}
        case np.ndarray():
            if tree.size:  # to netCDF, a length of zero means an unlimited one
                arrays[path] = tree
            return {"kind": "array", "dtype": tree.dtype.name, "shape": tree.shape}
        case dict():
            return {key: flatten(item, arrays, f"{path}/{key}") for key, item in tree.items()}
        case list() | tuple():
            return [flatten(item, arrays, f"{path}_{k}") for k, item in enumerate(tree)]
    return tree


def unflatten(stored: Any, arrays: Arrays, path: str = "") -> Any:
    """The inverse of `flatten`, with lists for its tuples."""
    match stored:
        case {"kind": "number", "value": value}:
            return float(value)
        case {"kind": "array", "dtype": dtype, "shape": shape}:
            return (arrays[path] if all(shape) else np.empty(shape)).astype(dtype, copy=False)
        case dict():
            return {key: unflatten(item, arrays, f"{path}/{key}") for key, item in stored.items()}
        case list():
            return [unflatten(item, arrays, f"{path}_{k}") for k, item in enumerate(stored)]
    return stored
