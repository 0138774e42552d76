"""Runs many random graphs or programs, and names the seeds that fail."""

import argparse
import collections
import gc
import multiprocessing
import os
import sys
import tempfile
import traceback
from multiprocessing.connection import wait
from pathlib import Path

from under_budgets import in_process, through_runner

SEEDS_IN_A_PROCESS = 200


def trial_of(kind):
    if kind == "graphs":
        from graph_trial import check_graph

        return check_graph
    if kind == "open-graphs":
        from open_trial import check_open_graph

        return check_open_graph
    import torch
    from program_trial import check_program

    torch.set_num_threads(1)
    return check_program


def work(trial, run, seeds, pipe):
    for seed in seeds:
        with tempfile.TemporaryDirectory(prefix="greenroom-") as folder:
            try:
                pipe.send("passed" if trial(seed, Path(folder), run) else "left out")
            except Exception:
                print(f"seed {seed}: {traceback.format_exc(limit=-1)}", flush=True)
                pipe.send("failed")


def search(trial, run, seeds, jobs):
    """A process has some seeds, so a crash is charged to the one that it had reached."""
    size = min(SEEDS_IN_A_PROCESS, -(-len(seeds) // jobs))
    waiting = collections.deque(seeds[i : i + size] for i in range(0, len(seeds), size))
    running, counts = {}, collections.Counter()
    while waiting or running:
        while waiting and len(running) < jobs:
            (ours, theirs), part = multiprocessing.Pipe(duplex=False), waiting.popleft()
            multiprocessing.get_context("fork").Process(
                target=work, args=(trial, run, part, theirs)
            ).start()
            theirs.close()
            running[ours] = part
        for pipe in wait(running):
            try:
                counts[pipe.recv()] += 1
                running[pipe] = running[pipe][1:]
            except EOFError:
                if rest := running.pop(pipe):
                    print(f"seed {rest[0]}: the process died", flush=True)
                    counts["failed"] += 1
                    waiting.appendleft(rest[1:])
    return counts


def main():
    parser = argparse.ArgumentParser(prog="tools/differential", description=__doc__)
    parser.add_argument("kind", choices=("graphs", "open-graphs", "programs"))
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--runner", help="runs the files with this build of the runner")
    options = parser.parse_args()
    if options.count < 1 or options.jobs < 1:
        parser.error("the count and the jobs must be positive")
    os.environ["GREENROOM_CACHE_DIR"] = ""
    trial = trial_of(options.kind)
    run = through_runner(options.runner) if options.runner else in_process
    # The workers inherit what one trial imports, and the collector need not walk it again.
    with tempfile.TemporaryDirectory(prefix="greenroom-") as folder:
        trial(0, Path(folder), in_process)
    gc.freeze()
    gc.set_threshold(50_000)
    counts = search(trial, run, range(options.first, options.first + options.count), options.jobs)
    gc.unfreeze()
    print(", ".join(f"{count} {what}" for what, count in counts.most_common()))
    passed = counts["passed"] > 0 and not counts["failed"]
    print("PASS" if passed else "FAIL", f"random-{options.kind}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
