"""Matrix products."""

from __future__ import annotations

from greenroom.torch.rules import Call, aten, lowers
from greenroom.torch.values import Value


@lowers(aten.mm, aten.bmm, aten.mv, aten.dot)
def _product(call: Call, a: Value, b: Value, out_dtype: object = None) -> Value:
    shape = (*a.shape[:-1], *b.shape[-1:]) if b.rank > 1 else a.shape[:-1]
    return a.to(call.dtype).op("MatMul", b.to(call.dtype), shape=shape)


@lowers(aten.addbmm.default)
def _add_products(call: Call, bias: Value, a: Value, b: Value, **factors: float) -> Value:
    depth = a.shape[0] * a.shape[2]
    joined = a.permute([1, 0, 2]).reshape((a.shape[1], depth))
    return _add_product(call, bias, joined, b.reshape((depth, b.shape[2])), **factors)


@lowers(aten.addmm.default, aten.baddbmm.default)
def _add_product(
    call: Call, bias: Value, a: Value, b: Value, *, beta: float = 1, alpha: float = 1
) -> Value:
    product = _product(call, a, b)
    if alpha == 1 and beta == 1:
        return product + bias  # The engine makes one kernel of these.
    scaled = product.widened() * alpha
    return scaled if beta == 0 else scaled + call.wide(bias) * beta
