"""Recurrences, Einsum, Fourier transforms, n-grams and random draws, on seeded random uses."""

import math
import unittest

import numpy as np
from harness import RunnerTest, make_model
from onnx import helper
from onnx.reference import ReferenceEvaluator

node = helper.make_node

# The number of parameters, and the formula.
ACTIVATIONS = {
    "Tanh": (0, np.tanh),
    "Sigmoid": (0, lambda x: 1 / (1 + np.exp(-x))),
    "Softsign": (0, lambda x: x / (1 + abs(x))),
    "HardSigmoid": (2, lambda x, a, b: np.clip(a * x + b, 0, 1)),
    "ScaledTanh": (2, lambda x, a, b: a * np.tanh(b * x)),
    "Relu": (0, lambda x: np.maximum(x, 0)),
    "Softplus": (0, lambda x: np.logaddexp(x, 0)),
    "Affine": (2, lambda x, a, b: a * x + b),
    "LeakyRelu": (1, lambda x, a: np.where(x < 0, a * x, x)),
    "ThresholdedRelu": (1, lambda x, a: np.where(x > a, x, 0)),
    "Elu": (1, lambda x, a: np.where(x < 0, a * np.expm1(x), x)),
}
CELLS = {"RNN": (1, "Tanh"), "GRU": (3, "Sigmoid Tanh"), "LSTM": (4, "Sigmoid Tanh Tanh")}


def activations(op, attributes, directions):
    parameters = [iter(attributes.get(f"activation_{name}", [])) for name in ("alpha", "beta")]
    functions = []
    for name in attributes.get("activations", CELLS[op][1].split() * directions):
        count, formula = ACTIVATIONS[name]
        values = [next(source) for source in parameters[:count]]
        functions.append(lambda x, formula=formula, values=values: formula(x, *values))
    return np.array(functions).reshape(directions, -1)


def step(op, attributes, f, x, r, bias, peepholes, h, c):
    """ONNX's equations for one item. `x` has been multiplied by W, and has W's bias."""
    limit = attributes.get("clip", np.inf)

    def gate(which, value):
        return f[which](np.clip(value, -limit, limit))

    if op == "RNN":
        return gate(0, x + r @ h + bias), c
    if op == "GRU":
        (xz, xr, xh), (rz, rr, rh), (bz, br, bh) = (np.split(v, 3) for v in (x, r, bias))
        update, reset = gate(0, xz + rz @ h + bz), gate(0, xr + rr @ h + br)
        linear = attributes["linear_before_reset"]
        candidate = gate(1, xh + (reset * (rh @ h + bh) if linear else rh @ (reset * h) + bh))
        return (1 - update) * candidate + update * h, c
    i, o, forget, candidate = np.split(x + r @ h + bias, 4)
    pi, po, pf = np.split(peepholes, 3)
    i = gate(0, i + pi * c)
    forget = 1 - i if attributes["input_forget"] else gate(0, forget + pf * c)
    c = forget * c + i * gate(1, candidate)
    return gate(0, o + po * c) * f[2](c), c


def recur(op, attributes, given):
    """Time-major, an item and a step at a time."""
    (steps, batch, _), (directions, width, hidden) = given["X"].shape, given["R"].shape
    v = {name: value.astype("f8") for name, value in given.items()}
    y = np.zeros((steps, directions, batch, hidden))
    h, c = (v.get(name, np.zeros((directions, batch, hidden))) for name in "hc")
    biases = v.get("B", np.zeros((directions, 2 * width))).reshape(directions, 2, width)
    peepholes = v.get("P", np.zeros((directions, 3 * hidden)))
    for d, f in enumerate(activations(op, attributes, directions)):
        backwards = d == 1 or attributes["direction"] == "reverse"
        for b, length in enumerate(given.get("lengths", [steps] * batch)):
            if length == 0:
                h[d, b] = c[d, b] = 0
            for t in range(length)[:: -1 if backwards else 1]:
                x = v["W"][d] @ v["X"][t, b] + biases[d, 0]
                fixed = v["R"][d], biases[d, 1], peepholes[d]
                h[d, b], c[d, b] = step(op, attributes, f, x, *fixed, h[d, b], c[d, b])
                y[t, d, b] = h[d, b]
    return [y, h, c][: 3 if op == "LSTM" else 2]


def recurrent_case(seed, rng):
    op = list(CELLS)[seed % 3]
    gates, usual = CELLS[op]
    dtype = "f8" if seed % 5 == 0 else "f4"
    direction = str(rng.choice(["forward", "reverse", "bidirectional"]))
    directions = 1 + (direction == "bidirectional")
    steps, batch, size = rng.integers(0 if seed % 10 == 1 else 1, 6), rng.choice([1, 3, 13]), 4
    hidden = int(rng.choice([1, 5, 16, 37]))
    if seed < 6:  # Large enough for threads to share each step.
        direction, directions, steps, batch, hidden = "forward", 1, 3, 1, 700 // math.isqrt(gates)
    attributes = {"hidden_size": hidden, "direction": direction}
    if op != "RNN":
        attributes["input_forget" if op == "LSTM" else "linear_before_reset"] = seed // 3 % 2
    if rng.random() < 0.3:
        attributes["clip"] = 0.5
    if rng.random() < 0.5:
        names = rng.choice(list(ACTIVATIONS), directions * len(usual.split())).tolist()
        attributes["activations"] = names
        for i, name in enumerate(["activation_alpha", "activation_beta"]):
            if count := sum(ACTIVATIONS[name][0] > i for name in names):
                attributes[name] = (rng.integers(1, 8, count) / 8).tolist()
    shapes = {"X": (steps, batch, size), "W": (directions, gates * hidden, size)}
    shapes |= {"R": (directions, gates * hidden, hidden), "B": (directions, 2 * gates * hidden)}
    shapes |= {"lengths": (batch,), "h": (directions, batch, hidden)}
    if op == "LSTM":
        shapes |= {"c": shapes["h"], "P": (directions, 3 * hidden)}
    given = {
        name: (rng.uniform(-1, 1, shape) / (hidden**0.5 if name == "R" else 2)).astype(dtype)
        for name, shape in shapes.items()
        if name in "XWR" or rng.random() < 0.6
    }
    if "lengths" in given:
        given["lengths"] = rng.integers(0, steps + 1, batch).astype("i4")
    expected = [y.astype(dtype) for y in recur(op, attributes, given)]
    opset = int(rng.choice([7, 14, 22]))
    if opset > 7 and rng.random() < 0.4:
        attributes["layout"] = 1
        given |= {name: given[name].swapaxes(0, 1) for name in "Xhc" if name in given}
        expected = [expected[0].transpose(2, 0, 1, 3), *(y.swapaxes(0, 1) for y in expected[1:])]
    outputs = ["y", "last_h", "last_c"][: len(expected)]
    call = node(op, [name if name in given else "" for name in shapes], outputs, **attributes)
    fixed = {name: given.pop(name) for name in "WRBP" if name in given and seed % 4}
    return make_model([call], given, outputs, fixed, opset), given, expected


def einsum_case(seed, rng):
    sizes = dict(
        zip("abcXY", rng.choice([1, 2, 3, 4, 0], 5, p=[0.2, 0.3, 0.3, 0.18, 0.02]), strict=True)
    )
    spanned = rng.integers(1, 4, rng.integers(0, 3)).tolist()
    terms, feed = [], {}
    for i in range(rng.integers(1, 5)):
        term = rng.choice(list(sizes), rng.integers(0, 4)).tolist()
        own = {label: size if rng.random() < 0.9 else 1 for label, size in sizes.items()}
        shape = [own[label] for label in term]
        if rng.random() < 0.3:
            at = rng.integers(0, len(term) + 1)
            term.insert(at, "...")
            shape[at:at] = [rng.choice([1, size]) for size in spanned[rng.integers(0, 2) :]]
        terms.append("".join(term))
        feed[f"x{i}"] = rng.integers(-3, 4, shape).astype("i4" if seed % 4 == 0 else "f4")
    equation = ", ".join(terms)
    if rng.random() < 0.7:
        kept = [label for label in sizes if label in equation and rng.random() < 0.5]
        equation += "->" + "".join(rng.permutation(kept + ["..."] * ("..." in equation)))
    call = node("Einsum", list(feed), ["y"], equation=equation)
    return make_model([call], feed), feed, [np.asarray(np.einsum(equation, *feed.values()))]


def as_complex(x):
    return x[..., 0].astype("f8") + (1j * x[..., 1].astype("f8") if x.shape[-1] == 2 else 0)


def in_parts(z, dtype):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1).astype(dtype)


def fourier_case(seed, rng):
    large = [128, 400, 67, 2 * 97, 61 * 4, 1009, 3**5, 7 * 11 * 13, 10007]
    length = seed + 1 if seed < 64 else large[seed % len(large)]
    dtype, onesided, inverse = "f8" if seed % 5 == 0 else "f4", *rng.integers(0, 2, 2).tolist()
    if seed % 4 == 3:
        hop = int(rng.integers(1, 2 * length + 1))
        x = rng.uniform(-1, 1, (2, length + rng.integers(0, 4 * hop), 2 - onesided)).astype(dtype)
        feed = {"x": x, "hop": np.array(hop), "w": (rng.random(length) / length**0.5).astype(dtype)}
        frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::hop]
        z = np.fft.fft(frames * feed["w"])[..., : length // 2 + 1 if onesided else length]
        call = node("STFT", list(feed), ["y"], onesided=onesided)
        return make_model([call], feed), feed, [in_parts(z, dtype)]
    shape = rng.integers(1, 4, rng.integers(0, 3)).tolist()
    axis = int(rng.integers(0, len(shape) + 1))
    shape.insert(axis, max(1, length + int(rng.choice([0, 0, -3, 2, -length // 2 + 1]))))
    parts = 1 + inverse if onesided else rng.integers(1, 3)
    x = (rng.uniform(-1, 1, (*shape, parts)) * length ** (inverse - 0.5)).astype(dtype)
    transform = [[np.fft.fft, np.fft.ifft], [np.fft.rfft, np.fft.irfft]][onesided][inverse]
    feed = {"x": x, "length": np.array(length)}
    call = node("DFT", list(feed), ["y"], axis=axis, onesided=onesided, inverse=inverse)
    expected = in_parts(transform(as_complex(x), length, axis), dtype)
    return make_model([call], feed, opset=17), feed, [expected]


def ngram_case(seed, rng):
    pool, starts, count = [], [], 0
    for size in (1, 2, 3):
        grams = np.unique(rng.integers(0, 4, (rng.integers(1, 12), size)), axis=0)
        starts.append(len(pool))
        pool += grams.ravel().tolist()
        count += len(grams)
    shortest, longest = sorted(rng.integers(1, 4, 2).tolist())
    columns, weights = rng.permutation(count), rng.random(count)
    feed = {"x": rng.integers(0, 5, (3, rng.integers(1, 20))[seed % 2 :]).astype("i4")}
    attributes = {
        "mode": ["TF", "IDF", "TFIDF"][seed % 3],
        "min_gram_length": shortest,
        "max_gram_length": longest,
        "max_skip_count": int(rng.integers(0, 4)),
        "ngram_counts": starts,
        "ngram_indexes": columns.tolist(),
        "pool_int64s": pool,
    }

    def model(weights):
        call = node("TfIdfVectorizer", ["x"], ["y"], weights=weights.tolist(), **attributes)
        return make_model([call], feed)

    # The schema and ONNX Runtime have a weight for each n-gram, and the evaluator for each column.
    evaluator = ReferenceEvaluator(model(weights[np.argsort(columns)]))
    return model(weights), feed, evaluator.run(None, feed)


class SignalOps(RunnerTest):
    def agree(self, make_case, count, modes=("--threads=2",)):
        for seed in range(count):
            model, feed, expected = make_case(seed, np.random.default_rng(seed))
            self.save_case(f"cases/{seed}", model, feed.values(), expected)
        for mode in modes:
            limits = "--rtol=1e-5", "--atol=5e-6"
            report = self.greenroom("check", "cases", *limits, mode, status=[0, 1, 2])
            faults = [line for line in report.splitlines() if not line.startswith("PASS")]
            self.assertEqual("\n".join(faults), f"{count} passed, 0 failed")

    def test_recurrences_follow_their_equations(self):
        self.agree(recurrent_case, 150, ["--threads=1", "--threads=4", "--granularity=kernel"])

    def test_einsum_matches_numpy(self):
        self.agree(einsum_case, 400)

    def test_fourier_transforms_of_any_length_match_numpy(self):
        self.agree(fourier_case, 100)

    def test_ngram_counts_match_the_reference_evaluator(self):
        self.agree(ngram_case, 40)

    def draw(self, nodes, outputs=("y",), fixed=None, steps=1):
        self.save(make_model(nodes, {}, outputs, fixed))
        self.greenroom("run", "model.onnx", "--steps", steps, "--output-dir", ".")
        return [np.load(self.folder / f"output_{i}.npy") for i in range(len(outputs))]

    def test_draws_have_their_distributions(self):
        count = 40_000
        like = {"x": np.zeros(count, "f4")}
        normal = np.vectorize(lambda x: (1 + math.erf((x - 1) / 2 / 2**0.5)) / 2)
        uniform = {"low": -2.0, "high": 3.0}, lambda x: (x + 2) / 5
        for op, (attributes, chance_below) in {
            "RandomUniform": uniform,
            "RandomNormal": ({"mean": 1.0, "scale": 2.0}, normal),
        }.items():
            nodes = [
                node(op, [], ["y"], shape=[count], dtype=11, seed=1.0, **attributes),
                node(op + "Like", ["x"], ["z"], seed=2.0, **attributes),
            ]
            wide, narrow = self.draw(nodes, ["y", "z"], like)
            self.assertEqual((wide.dtype, narrow.dtype), (np.float64, np.float32))
            self.assertEqual(len(np.unique(wide)), count)
            for draws in (wide, narrow):
                # Kolmogorov and Smirnov's test, at a level of 0.1%.
                gaps = chance_below(np.sort(draws)) - np.arange(count) / count
                self.assertLess(abs(gaps).max(), 1.95 / count**0.5)
                self.assertLess(abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]), 0.02)

    def test_multinomial_follows_its_logits(self):
        chances = np.array([[0, 0.1, 0.2, 0, 0.7], [0.5, 0.25, 0.125, 0.125, 0]])
        with np.errstate(divide="ignore"):
            logits = {"x": (np.log(chances) + 200).astype("f4")}
        call = node("Multinomial", ["x"], ["y"], sample_size=20_000, seed=3.0)
        (samples,) = self.draw([call], fixed=logits)
        self.assertEqual(samples.dtype, np.int32)
        shares = np.array([np.bincount(row, minlength=5) / row.size for row in samples])
        np.testing.assert_allclose(shares, chances, rtol=0.07)

    def test_each_node_and_step_draws_anew_and_a_seed_repeats(self):
        nodes = [node("RandomNormal", [], [name], shape=[8]) for name in "ab"]
        nodes.append(node("RandomNormal", [], ["c"], shape=[8], seed=5.0))
        first, again, later = (self.draw(nodes, "abc", steps=steps) for steps in (1, 1, 2))
        np.testing.assert_array_equal(first[2], again[2])
        for one, other in [first[:2], (first[0], again[0]), (first[2], later[2])]:
            self.assertFalse(np.any(one == other))

    def test_bad_uses_are_refused_with_their_cause(self):
        def ones(*shape):
            return np.ones(shape, "f4")

        rnn = ones(2, 1, 3), ones(1, 4, 3), ones(1, 4, 4), ones(1, 8)
        for op, inputs, attributes, cause in [
            ("RNN", [*rnn, np.int32([3])], {}, "sequence_lens has 3"),
            ("RNN", rnn, {"activations": ["Swish"]}, '"Swish" is not an activation'),
            ("RNN", rnn, {"direction": "bidirectional"}, "must be float32[2, 4, 3]"),
            ("LSTM", rnn, {}, "must be float32[1, 16, 3]"),
            ("Einsum", [ones(2, 3)], {"equation": "ii"}, "i has the sizes 2 and 3"),
            ("Einsum", [ones(2, 3)], {"equation": "ij->k"}, "k must be in an input"),
            ("Einsum", [ones(2, 3)], {"equation": "i.j"}, "more than letters"),
            ("Einsum", [ones(2)], {"equation": "i...j"}, "does not fit input 0"),
            ("DFT", [ones(1, 4, 3)], {}, "2 for complex"),
            ("DFT", [ones(1, 4, 1), np.array(2**35)], {}, "the length is"),
            ("STFT", [ones(1, 4, 1), np.array(0), ones(2)], {}, "frame_step is 0"),
            ("STFT", [ones(1, 4, 1), np.array(1), ones(5)], {}, "a frame of 5"),
            ("Det", [ones(2, 3)], {}, "square"),
            ("ReverseSequence", [ones(2, 1), np.array([3])], {}, "out of range"),
            ("ReverseSequence", [ones(2, 1), np.array([-1])], {}, "out of range"),
            ("TensorScatter", [ones(1, 3, 1), ones(1, 2, 1), np.array([2])], {}, "out of range"),
            ("TensorScatter", [ones(1, 3, 1), ones(1, 2, 1), np.array([-2])], {}, "out of range"),
        ]:
            with self.subTest(op=op, cause=cause):
                feed = {f"x{i}": x for i, x in enumerate(inputs)}
                model = make_model([node(op, list(feed), ["y"], **attributes)], feed, opset=24)
                case = self.save_case(f"{op}-{cause}-{inputs[-1].sum()}", model, inputs, [])
                self.greenroom("run", case / "model.onnx", status=[1, 2], says=[op, cause])


if __name__ == "__main__":
    unittest.main()
