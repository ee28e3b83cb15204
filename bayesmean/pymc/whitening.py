"""Standard normal coefficients, sampled in the coordinates that whiten a Gaussian likelihood."""

import inspect
import zlib
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numba import njit
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

from bayesmean._types import Floats


def whitened_normal(name: str, design: Any, target: Any) -> Any:
    """Coefficients a ~ N(0, I), for a likelihood that is roughly target ~ N(design @ a, I).

    The variable that is added to the model is z, where a = m + R z and N(m, R R') is the
    posterior under that likelihood. Its prior is the one that leaves a standard normal. Where the
    likelihood is exact, z is N(0, I) a posteriori and independent of all other variables.

    Args:
        name: what z is called.
        design: (b, m, k), for b blocks of m readings.
        target: (b, c, m), for c independent columns that share each block's design.

    Returns:
        (b, c, k) coefficients.
    """
    shape = (*target.type.shape[:2], design.type.shape[2])
    root = inverse_root(design.mT @ design + np.eye(shape[2]))
    offset = pt.specify_shape(target @ design @ root, shape)
    z = pm.CustomDist(
        name,
        offset,
        root,
        dist=_draw,
        logp=_log_density,
        support_point=origin,
        signature="(b,c,k),(b,k,k)->(b,c,k)",
    )
    return (offset + z) @ root.mT


def _draw(offset: Any, root: Any, size: Any) -> Any:
    coefficients = pm.Normal.dist(pt.zeros_like(offset))
    return pt.linalg.solve_triangular(root, coefficients.mT, lower=False).mT - offset


def _log_density(z: Any, offset: Any, root: Any) -> Any:
    diagonal = (root * pt.eye(root.shape[-1])).sum(axis=-1)
    return (pm.logp(pm.Normal.dist(), (offset + z) @ root.mT) + pt.log(diagonal)[:, None]).sum()


def origin(z: Any, size: Any, offset: Any, spread: Any) -> Any:
    """Where chains start in whitened coordinates."""
    return pt.zeros_like(offset)


class InverseRoot(Op):
    """For a stack of small matrices A, the upper triangular R with R R' = A^-1.

    PyTensor's own Cholesky factor and solve would loop over the stack in Python under its C
    backend. A matrix that is not positive definite gives NaN, which NUTS rejects.
    """

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply[Any]:
        matrices = pt.as_tensor(inputs[0]).astype("float64")
        return Apply(self, [matrices], [matrices.type()])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        output_storage[0][0] = _inverse_roots(inputs[0])

    def infer_shape(self, *arguments: Any) -> Any:
        return arguments[-1]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        root = outputs[0]
        identity = pt.eye(root.shape[-1])
        half = (root.mT @ cotangents[0]) * (pt.tri(root.shape[-1]).T - identity / 2)
        return [root @ (half + half.mT) @ root.mT / -2]

    L_op = pullback


inverse_root: Any = InverseRoot()


@njit(cache=True, error_model="numpy")
def _inverse_roots(matrices: Floats) -> Floats:
    count, size, _ = matrices.shape
    roots, lower = np.zeros((count, size, size)), np.zeros((size, size))
    for b in range(count):
        for i in range(size):
            for j in range(i + 1):
                rest = matrices[b, i, j]
                for k in range(j):
                    rest -= lower[i, k] * lower[j, k]
                lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
            for j in range(i + 1):
                rest = 1.0 if i == j else 0.0
                for k in range(j, i):
                    rest -= lower[i, k] * roots[b, j, k]
                roots[b, j, i] = rest / lower[i, i]
    return roots


@register_funcify_default_op_cache_key(InverseRoot)
def _compiled(op: InverseRoot, **kwargs: Any) -> tuple[Any, int]:
    """The kernel, with a version that keeps PyTensor from reusing the code of an earlier one."""
    return _inverse_roots, zlib.crc32(inspect.getsource(_inverse_roots.py_func).encode())
