"""Runs a function on several real processes, over Gloo on loopback.

They are forked, which saves each the seconds that importing PyTorch takes.
"""

import multiprocessing
import multiprocessing.connection
import os
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist


def _main(function, rank, ranks, folder, pipe):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    try:
        dist.init_process_group(
            "gloo",
            f"file://{folder}/store",
            rank=rank,
            world_size=ranks,
            timeout=timedelta(seconds=200),
        )
        torch.save(function(rank, ranks, folder), folder / f"result{rank}.pt")
        pipe.send(None)
    except BaseException:
        pipe.send(traceback.format_exc())
        raise


def run_ranks(function, ranks, folder, lost=()):
    """Gives what `function(rank, ranks, folder)` returns on each rank that is not `lost`.

    Those must also end by themselves, with status 0.
    """
    context = multiprocessing.get_context("fork")
    processes, pipes = [], []
    try:
        for rank in range(ranks):
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=_main, args=(function, rank, ranks, folder, writer))
            process.start()
            writer.close()
            processes.append(process)
            pipes.append(reader)
        kept = [rank for rank in range(ranks) if rank not in lost]
        waiting = [pipes[rank] for rank in kept]
        while waiting:
            ready = multiprocessing.connection.wait(waiting, 400)
            assert ready, "the ranks hang"
            for pipe in ready:
                failure = pipe.recv()
                assert failure is None, failure
                waiting.remove(pipe)
        for rank in kept:
            processes[rank].join(60)
            assert processes[rank].exitcode == 0
        return [torch.load(folder / f"result{rank}.pt") for rank in kept]
    finally:
        for process in processes:
            process.kill()
            process.join()
