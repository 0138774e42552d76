"""PyTorch's OpInfo samples, forward and backward, for every op that runs with no fallback.

A seeded choice of them runs by default, and all with GREENROOM_OPINFO=all.
"""

import gc
import os
import random
import re

import pytest
import torch
from opinfo_check import check_sample, op_by_op, traced, with_open_sizes
from opinfo_names import LOWERED
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.filterwarnings("error::greenroom.torch.FallbackWarning")
gc.freeze()  # The collector would otherwise walk PyTorch's many objects for half of the time.

OPS = {op.full_name: op for op in op_db}
EVERYTHING = os.environ.get("GREENROOM_OPINFO") == "all"
TRACED_ONLY_BY_THE_NEWEST = ("nanquantile", "quantile", "nn.functional.bilinear")
OTHER_TYPES = [torch.float64, torch.bfloat16, torch.float16, torch.int64, torch.uint8, torch.bool]


def is_in_scope(name, sample):
    if re.search("conv|pool|local_response|interpolate|upsample", name):
        # Integer windows fall back, and PyTorch's own uint8 resizing differs when it is traced.
        return sample.input.is_floating_point()
    if name.startswith(("linspace", "logspace")):
        # Eager mode first rounds the two ends to the result's type, and a trace does not.
        return sample.kwargs.get("dtype") in (None, torch.float32, torch.float64)
    if name in ("argsort", "msort", "sort", "topk") and not sample.kwargs.get("stable"):
        return sample.input.unique().numel() == sample.input.numel()  # Ties have no set order.
    # These three have results or gradients whose shapes depend on data.
    if name in ("__getitem__", "index_put"):
        leaves = tree_leaves(sample.args)
        return not any(torch.is_tensor(leaf) and leaf.dtype == torch.bool for leaf in leaves)
    if name == "index_fill":
        return not torch.is_tensor(sample.args[2])
    if name in ("narrow", "tensor_split"):
        return not any(map(torch.is_tensor, sample.args))
    return not sample.kwargs.get("dropout_p")  # Our draws are not PyTorch's.


def samples(name, dtype):
    """Numbered, in a seeded order."""
    op = OPS[name]
    trains = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    every = op.sample_inputs("cpu", dtype, requires_grad=trains and dtype.is_floating_point)
    fixed = [item for item in enumerate(every) if is_in_scope(name, item[1])]
    return random.Random(f"{name} {dtype}").sample(fixed, len(fixed))


def check(name, dtype, chosen, run):
    for number, sample in chosen:
        try:
            check_sample(OPS[name], sample, dtype, run)
        except Exception as error:
            error.add_note(f"{run.__name__}, {dtype}, sample {number}: {sample.summary()}")
            raise


@pytest.mark.parametrize("name", LOWERED)
def test_samples_match_eager(name):
    if torch.__version__ < "2.16" and (name not in OPS or name in TRACED_ONLY_BY_THE_NEWEST):
        pytest.skip("this PyTorch lacks its samples or its decomposition")
    supported = OPS[name].supported_dtypes("cpu")
    if torch.float32 in supported:
        chosen = samples(name, torch.float32)
        check(name, torch.float32, chosen if EVERYTHING else chosen[:4], op_by_op)
        check(name, torch.float32, chosen[: 3 if EVERYTHING else 1], traced)
    others = [dtype for dtype in OTHER_TYPES if dtype in supported]
    random.Random(name).shuffle(others)
    for dtype in others if EVERYTHING else others[:3]:
        chosen = samples(name, dtype)
        check(name, dtype, chosen if EVERYTHING else chosen[:1], op_by_op)


@pytest.mark.parametrize(
    "name",
    ["nn.functional.adaptive_max_pool2d", "nn.functional.pad.reflect", "slice_scatter", "var_mean"],
)
def test_samples_match_eager_with_open_sizes(name):
    check(name, torch.float32, samples(name, torch.float32)[:4], with_open_sizes)
