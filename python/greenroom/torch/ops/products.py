"""Matrix products."""

from __future__ import annotations

from greenroom.torch.rules import Call, aten, lowers
from greenroom.torch.values import Value


@lowers(aten.mm, aten.bmm, aten.mv, aten.dot)
def _product(call: Call, a: Value, b: Value, out_dtype: object = None) -> Value:
    shape = (*a.shape[:-1], *b.shape[-1:]) if b.rank > 1 else a.shape[:-1]
    return a.to(call.dtype).op("MatMul", b.to(call.dtype), shape=shape)


@lowers(aten.addmm.default, aten.baddbmm.default)
def _add_product(
    call: Call, bias: Value, a: Value, b: Value, *, beta: float = 1, alpha: float = 1
) -> Value:
    product = _product(call, a, b)
    if alpha == 1 and beta == 1:
        return product + bias  # The engine makes one kernel of these.
    scaled = product.widened() * alpha
    return scaled if beta == 0 else scaled + call.wide(bias) * beta
