"""Runs an ONNX file at budgets from its floor upward, and requires the unlimited run's bits."""

import re
import subprocess
from pathlib import Path

import greenroom
import numpy as np

UNITS = {"B": 1, "bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20}


def in_process(path, feed, steps, **options):
    """The last step's outputs and every variable, and the peak."""
    with greenroom.Session(path, **options) as session:
        for _ in range(steps):
            results = [output.copy() for output in session.run(feed)]
        results += map(session.read_variable, session.variable_names)
        return results, session.stats().peak_bytes


def through_runner(runner):
    """As `in_process`, with another build of the engine, such as one with the sanitizers."""

    def run(path, feed, steps, threads, granularity, memory_budget=None, swap_directory=None):
        folder = Path(path).parent
        command = [runner, "run", path, "--json", f"--threads={threads}", f"--steps={steps}"]
        command += [f"--output-dir={folder / 'out'}", f"--granularity={granularity}"]
        command += [f"--memory-budget={memory_budget}"] if memory_budget else []
        command += [f"--swap-dir={swap_directory}"] if swap_directory else []
        for index, (name, array) in enumerate(feed.items()):
            np.save(folder / f"{index}.npy", array)
            command.append(f"--input={name}={folder / f'{index}.npy'}")
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        if done.returncode == 3:
            raise greenroom.OutOfMemoryError(done.stderr)
        assert done.returncode == 0, done.stderr
        peak = int(re.search(r'"peak_bytes": ?(\d+)', done.stdout)[1])
        return [np.load(file) for file in sorted(folder.glob("out/*.npy"))], peak

    return run


def named_floor(refused):
    """The budget that a refusal names."""
    try:
        refused()
    except greenroom.OutOfMemoryError as refusal:
        number, unit = re.search(r"fits is ([\d.]+) (\w+)", str(refusal)).groups()
        return int(np.ceil(float(number) * UNITS[unit]))
    return 1  # It needs no memory of its own.


def check_budgets(run, path, feed, random, steps=1, above_floor=1):
    """Returns the unlimited run's results. Three in four calls swap."""
    options = {
        "threads": random.choice([1, 1, 1, 2]),
        "granularity": random.choice(["segment", "segment", "kernel"]),
    }
    expected, peak = run(path, feed, steps, **options)
    options["swap_directory"] = Path(path).parent if random.random() < 0.75 else None
    floor = named_floor(lambda: run(path, feed, 1, memory_budget=1, **options))
    larger = {random.randint(floor, max(floor, peak)) for _ in range(above_floor)}
    for budget in {floor} | larger:
        where = f"with a budget of {budget} and {options}"
        actual, used = run(path, feed, steps, memory_budget=budget, **options)
        assert used <= budget, where
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, where, strict=True)
    return expected
