"""Image ops and ops that select by value, on seeded random nodes.

ONNX's reference evaluator gives the truth, and NumPy does where that lacks an op or a case of it.
"""

import unittest
from dataclasses import dataclass

import numpy as np
from harness import RunnerTest, make_model
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper
from onnx.reference import ReferenceEvaluator


@dataclass
class Trial:
    op: str
    inputs: list  # None leaves one out.
    attributes: dict
    expected: list | None = None
    opset: int = 22
    outputs: int = 1

    def model(self, fed):
        """The model, with its first `fed` inputs given at run time, and those inputs."""
        names = ["" if value is None else f"x{i}" for i, value in enumerate(self.inputs)]
        given = [(name, value) for name, value in zip(names, self.inputs, strict=True) if name]
        outputs = [f"y{i}" for i in range(self.outputs)]
        nodes = [helper.make_node(self.op, names, outputs, **self.attributes)]
        feed = dict(given[:fed])
        return make_model(nodes, feed, outputs, dict(given[fed:]), self.opset), feed


def noise(rng, *shape):
    return rng.standard_normal(shape).astype("f4")


def ints(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def resize(rng):
    x = noise(rng, 2, *ints(rng, 2, 6, 2))
    mode = pick(rng, "nearest", "linear", "cubic")
    smooth = ["align_corners", "half_pixel_symmetric", "tf_crop_and_resize", "pytorch_half_pixel"]
    coordinates = pick(rng, "half_pixel", "asymmetric", *([] if mode == "nearest" else smooth))
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, "axes": [2, 1]}
    roi = None
    if mode == "nearest":
        roundings = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        attributes["nearest_mode"] = pick(rng, *roundings)
    else:
        attributes["antialias"], attributes["exclude_outside"] = ints(rng, 0, 1, 2)
        attributes["cubic_coeff_a"] = pick(rng, -0.5, -0.75)
    if coordinates == "tf_crop_and_resize":
        roi = np.append(rng.uniform(-0.2, 0.4, 2), rng.uniform(0.6, 1.2, 2)).astype("f4")
        attributes["extrapolation_value"] = 7.0
    # These scales are exact in binary, so that ties fall the same way in any precision.
    if mode == "nearest" or (coordinates in ("half_pixel", *smooth[1:2]) and rng.random() < 0.5):
        scales = rng.choice([0.5, 0.75, 1.25, 2], 2).astype("f4")
        return Trial("Resize", [x, roi, scales], attributes)
    if coordinates == "half_pixel":
        attributes["keep_aspect_ratio_policy"] = pick(rng, "stretch", "not_smaller")
    return Trial("Resize", [x, roi, None, rng.integers(2, 9, 2)], attributes)


def upsample(rng):
    x, (tall, wide) = noise(rng, 1, 2, 3, 2), ints(rng, 1, 3, 2)
    expected = [x.repeat(tall, 2).repeat(wide, 3)]
    scales = np.array([1, 1, tall, wide], "f4")
    if rng.random() < 0.5:
        return Trial("Upsample", [x], {"scales": scales.tolist()}, expected, opset=7)
    op, opset = pick(rng, ("Upsample", 9), ("Resize", 10))
    return Trial(op, [x, scales], {}, expected, opset)


def grid_sample(rng):
    rank = int(rng.integers(1, 4))
    mode, border = pick(rng, "nearest", "linear", "cubic"), pick(rng, "zeros", "reflection")
    # For cubic sampling the reference also clamps the point, which PyTorch does not.
    border = pick(rng, border, border if mode == "cubic" else "border")
    x = noise(rng, 2, pick(rng, 1, 9), *ints(rng, 2, 4, rank))
    grid = 2 * noise(rng, 2, *ints(rng, 1, 2, rank), rank)
    attributes = {"mode": mode, "padding_mode": border, "align_corners": pick(rng, 0, 1)}
    return Trial("GridSample", [x, grid], attributes)


def affine_grid(rng):
    rank = pick(rng, 2, 3)
    inputs = [noise(rng, 2, rank, rank + 1), np.array([2, 3, *ints(rng, 2, 5, rank)])]
    return Trial("AffineGrid", inputs, {"align_corners": pick(rng, 0, 1)})


def regions(rng, count):
    corner = rng.uniform(-4, 10, (count, 2))
    return np.hstack([corner, corner + rng.uniform(0.1, 12, (count, 2))]).astype("f4")


def roi_align(rng):
    attributes = {
        "mode": pick(rng, "avg", "max"),
        "coordinate_transformation_mode": pick(rng, "half_pixel", "output_half_pixel"),
        "output_height": pick(rng, 1, 3),
        "output_width": 2,
        "sampling_ratio": pick(rng, 0, 1, 2),
        "spatial_scale": pick(rng, 0.5, 1.0),
    }
    x = noise(rng, 2, pick(rng, 2, 9), 6, 7)
    return Trial("RoiAlign", [x, regions(rng, 3), rng.integers(0, 2, 3)], attributes)


def max_roi_pool(rng):
    x, boxes, images = noise(rng, 2, 3, 6, 7), regions(rng, 4), rng.integers(0, 2, 4)
    y = np.zeros((4, 3, 2, 4), "f4")

    def span(start, last, index, bins):
        step = (last - start + 1) / bins
        ends = np.floor(index * step), np.ceil((index + 1) * step)
        return slice(*(max(int(start + end), 0) for end in ends))

    for r, i, j in np.ndindex(4, 2, 4):
        left, top, right, bottom = np.rint(boxes[r] / 2)
        part = x[images[r], :, span(top, bottom, i, 2), span(left, right, j, 4)]
        y[r, :, i, j] = part.max((1, 2)) if part.size else 0
    rois = np.hstack([images[:, None].astype("f4"), boxes])
    return Trial("MaxRoiPool", [x, rois], {"pooled_shape": [2, 4], "spatial_scale": 0.5}, [y])


def window(rng, rank):
    """An image's size, a kernel's, the attributes, and the number of windows on each axis."""
    size, kernel = rng.integers(3, 6, rank), rng.integers(1, 3, rank)
    strides, dilations, pads = (
        ints(rng, 1, 2, rank),
        ints(rng, 1, 2, rank),
        ints(rng, 0, 1, 2 * rank),
    )
    counts = (size + pads[:rank] + pads[rank:] - (kernel - 1) * dilations - 1) // strides + 1
    return size, kernel, {"strides": strides, "dilations": dilations, "pads": pads}, counts


def deform_conv(rng):
    size, kernel, attributes, counts = window(rng, 2)
    attributes["group"], attributes["offset_group"] = ints(rng, 1, 2, 2)
    taps = attributes["offset_group"] * kernel.prod()
    inputs = [
        noise(rng, pick(rng, 1, 2), 2, *size),
        noise(rng, 2, 2 // attributes["group"], *kernel),
    ]
    batch = len(inputs[0])
    inputs.append(noise(rng, batch, 2 * taps, *counts))
    inputs += [noise(rng, 2), noise(rng, batch, taps, *counts)][: rng.integers(3)]
    return Trial("DeformConv", inputs, attributes)


def col2im(rng):
    size, kernel, attributes, counts = window(rng, pick(rng, 2, 3))
    x = noise(rng, 2, 3 * kernel.prod(), counts.prod())
    return Trial("Col2Im", [x, size, kernel], attributes)


def max_unpool(rng):
    x = noise(rng, 2, 3, *ints(rng, 1, 3, 2))
    indices = rng.permutation(4 * x.size)[: x.size].reshape(x.shape)
    return Trial("MaxUnpool", [x, indices], {"kernel_shape": [2, 2], "strides": [2, 2]})


def lp_pool(rng):
    x, p = noise(rng, 2, 3, 6, 5), pick(rng, 1, 2, 3)
    if rng.random() < 0.3:
        norms = (np.abs(x) ** p).sum((2, 3), keepdims=True) ** (1 / p)
        return Trial("GlobalLpPool", [x], {"p": p}, [norms])
    ceil = pick(rng, 0, 1)
    powers = np.pad(np.abs(x) ** p, [(0, 0), (0, 0), (0, ceil), (1, 0)])
    norms = sliding_window_view(powers, (3, 2), (2, 3))[:, :, ::2, ::2].sum((4, 5)) ** (1 / p)
    attributes = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [0, 1, 0, 0]}
    return Trial("LpPool", [x], attributes | {"p": p, "ceil_mode": ceil}, [norms])


def lrn(rng):
    x, size = noise(rng, 2, 5, *ints(rng, 1, 3, pick(rng, 1, 2))), pick(rng, 1, 2, 3, 4, 15)
    near = [x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] for c in range(5)]
    sums = np.stack([(part**2).sum(1) for part in near], 1)
    attributes = {"size": size, "alpha": 0.5, "beta": 0.6, "bias": 2.0}
    return Trial("LRN", [x], attributes, [x / (2 + 0.5 / size * sums) ** 0.6])


def center_crop_pad(rng):
    return Trial("CenterCropPad", [noise(rng, 4, 2, 5), rng.integers(1, 9, 2)], {"axes": [-1, 0]})


def few_values(rng):
    shape = ints(rng, pick(rng, 0, 1, 1, 1), 4, pick(rng, 1, 2, 3))
    return rng.integers(0, pick(rng, 1, 2, 4), shape).astype(pick(rng, "f4", "f2", "i1", "i8", "?"))


def non_zero(rng):
    return Trial("NonZero", [few_values(rng)], {})


def compress(rng):
    x = few_values(rng)
    axis = pick(rng, None, 0, -1)
    length = max((x.size if axis is None else x.shape[axis]) - pick(rng, 0, 1), 0)
    return Trial("Compress", [x, rng.random(length) < 0.5], {"axis": axis})


def unique(rng):
    x, is_sorted = few_values(rng), pick(rng, 0, 1)
    axis = pick(rng, None, 0, -1) if x.size else None
    y, first, inverse, counts = np.unique(x, True, True, True, axis=axis)
    order = np.arange(len(first)) if is_sorted else np.argsort(first)
    expected = [
        y.take(order, axis),
        first[order],
        np.argsort(order)[inverse.ravel()],
        counts[order],
    ]
    return Trial("Unique", [x], {"axis": axis, "sorted": is_sorted}, expected, outputs=4)


def suppression(rng):
    count = pick(rng, 0, 1, 12, 12, 40)
    boxes = rng.uniform(0, 4, (2, count, 4)).astype("f4")
    scores = rng.integers(0, 20, (2, 3, count)).astype("f4")
    limits = [np.array([pick(rng, 0, 3, 2**62)]), rng.random(1).astype("f4"), np.array([6], "f4")]
    inputs = [boxes, scores, *limits[: pick(rng, 2, 3)]]
    return Trial("NonMaxSuppression", inputs, {"center_point_box": pick(rng, 0, 1)})


IMAGE_OPS = [resize] * 5 + [grid_sample, roi_align] * 2
IMAGE_OPS += [upsample, affine_grid, max_roi_pool, deform_conv, col2im, max_unpool, lp_pool, lrn]
IMAGE_OPS += [center_crop_pad]
SELECTIONS = [non_zero, compress, unique, suppression]


class ImageOps(RunnerTest):
    def agree(self, trials):
        """The trials take turns at giving one input at run time, all of them, and none."""
        for i, trial in enumerate(trials):
            model, feed = trial.model(fed=(1, 5, 1, 5, 0)[i % 5])
            expected = trial.expected or ReferenceEvaluator(model).run(None, feed)
            self.save_case(f"cases/{i}_{trial.op}", model, feed.values(), expected)
        for mode in ([], ["--granularity=kernel", "--threads=3"]):
            report = self.greenroom(
                "check", "cases", "--rtol=1e-4", "--atol=2e-5", *mode, status=[0, 1, 2]
            )
            self.assertEqual(
                [line for line in report.splitlines() if "PASS" not in line],
                [f"{len(trials)} passed, 0 failed"],
            )

    def test_random_image_ops_match_the_reference(self):
        rng = np.random.default_rng(0)
        self.agree([make(rng) for _ in range(10) for make in IMAGE_OPS])

    def test_random_selections_match_the_reference(self):
        rng = np.random.default_rng(0)
        self.agree([make(rng) for _ in range(30) for make in SELECTIONS])

    def test_corner_cases(self):
        def floats(*values):
            return np.array(values, "f4")

        step, twice = np.array([0, 0, 255, 255], "u1"), floats(2)
        sharpened = np.array([0, 0, 0, 58, 197, 255, 255, 255], "u1")
        row, far = floats(1, 2, 3).reshape(1, 1, 3), floats(-np.inf, 1e30, np.inf).reshape(1, 3, 1)
        corners = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
        no_regions = [np.ones((1, 2, 3, 3), "f4"), np.ones((0, 4), "f4"), np.ones(0, "i8")]
        self.agree(
            [
                Trial("Resize", [step, None, twice], {"mode": "cubic"}, [sharpened]),
                Trial("Resize", [floats(), None, twice], {}, [floats()]),
                Trial(
                    "Resize", [floats(0, 3, 6), None, floats(1.5)], corners, [floats(0, 2, 4, 6)]
                ),
                Trial("GridSample", [row, far], {}, [0 * row]),
                Trial("GridSample", [row, far], {"padding_mode": "border"}, [row[..., [0, 2, 2]]]),
                Trial("RoiAlign", no_regions, {}, [np.ones((0, 2, 1, 1), "f4")]),
                Trial("NonZero", [np.array(3)], {}, [np.ones((0, 1), "i8")]),
                Trial("Unique", [floats(np.nan, 1, np.nan, 0)], {}, [floats(0, 1, np.nan)]),
            ]
        )

    def test_bad_nodes_and_bad_data_name_their_cause(self):
        def ones(*shape):
            return np.ones(shape, "f4")

        image, box, first = ones(1, 2, 4, 4), ones(1, 4), np.array([0])
        unpool = {"kernel_shape": [2, 2], "strides": [2, 2]}
        places = np.zeros(image.shape, "i8")
        problems = {
            "must be one of nearest": Trial("Resize", [image, None, ones(4)], {"mode": "area"}),
            "cannot take a scale of nan": Trial("Resize", [ones(2), None, np.nan * ones(1)], {}),
            "the limit is": Trial("Resize", [ones(2), None, 1e30 * ones(1)], {}),
            "a grid of [1, 2, 2, 3]": Trial("GridSample", [image, ones(1, 2, 2, 3)], {}),
            "is in image 1": Trial("RoiAlign", [image, box, first + 1], {}),
            "exceeds the image": Trial("RoiAlign", [image, box.cumsum(1) * 1e20, first], {}),
            "the offsets are": Trial("DeformConv", [image, ones(1, 2, 2, 2), image], {}),
            "is not [3, 3] blocks": Trial(
                "Col2Im", [ones(1, 4, 8), *np.array([[4, 4], [2, 2]])], {}
            ),
            "index 128 is out of range": Trial("MaxUnpool", [image, places + 128], unpool),
            "not a vector of bool": Trial("Compress", [image, ones(2)], {}),
            "do not fit scores": Trial("NonMaxSuppression", [ones(1, 3, 4), ones(1, 1, 2)], {}),
        }
        for cause, trial in problems.items():
            with self.subTest(cause):
                path = self.save(trial.model(fed=1)[0])
                self.greenroom("run", path, "--random-inputs", status=[1, 2], says=[cause])


if __name__ == "__main__":
    unittest.main()
