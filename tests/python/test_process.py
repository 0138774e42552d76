"""The package as a guest in a process: the GIL, Ctrl-C, forks and exits."""

import os
import sys
import threading

import greenroom
import numpy as np
import onnx
import pytest
from small_models import affine, long_chain, run_script

# A session that counts its steps for ever, and an event that its first step sets.
ENDLESS = """
import os, signal, threading, numpy as np, greenroom
from greenroom import _core
started = threading.Event()
builder = _core.GraphBuilder()
count = builder.variable("count", np.zeros(1, np.int64))
(more,) = builder.op("Add", [count, builder.constant(np.ones(1, np.int64))])
builder.custom("Start", lambda *_: started.set(), [more], [("bool", [1])], has_side_effects=True)
builder.output("y", builder.assign(count, more))
session = _core.Engine(threads=2).compile(builder.build())
def run_for_ever(): session.run([], steps=1 << 60)
"""


def test_other_threads_run_during_compilation_and_runs(tmp_path):
    onnx.save(long_chain(100, 256), tmp_path / "chain.onnx")
    x = np.ones((256, 256), np.float32)
    session = greenroom.Session(tmp_path / "chain.onnx", threads=1)
    engine = greenroom._core.Engine(threads=1)
    model = greenroom._core.load_model(tmp_path / "chain.onnx")

    def lets_another_thread_in(call):
        go = threading.Event()
        other = threading.Thread(target=go.wait)
        other.start()
        go.set()
        for _ in range(1000):
            call()
            if not other.is_alive():
                return True
        return False

    # With no forced switches, the other thread gets the GIL only when a call gives it up.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e6)
    try:
        assert not lets_another_thread_in(lambda: session.inputs)
        assert lets_another_thread_in(lambda: session.run([x]))
        assert lets_another_thread_in(lambda: engine.compile(model))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("warm_up", ["", "session.run([]); started.clear()"])
def test_ctrl_c_ends_a_run_and_the_next_one_works(warm_up):
    script = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
{warm_up}
threading.Thread(target=lambda: (started.wait(), os.kill(os.getpid(), signal.SIGINT))).start()
try:
    run_for_ever()
except KeyboardInterrupt:
    before = session.read_variable("count").numpy()
    print(session.run([])[0].numpy() - before)
"""
    assert run_script(ENDLESS + script) == "[1]"


def test_a_signal_whose_handler_returns_does_not_end_a_run(tmp_path):
    onnx.save(long_chain(300, 384), tmp_path / "chain.onnx")
    script = """
        import signal, sys, numpy as np, greenroom
        session = greenroom.Session(sys.argv[1], threads=1)
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        result = session.run([np.ones((384, 384), np.float32)])[0]
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(result.min(), result.max())
    """
    assert run_script(script, tmp_path / "chain.onnx") == "1.0 1.0"


def test_the_interpreter_exits_while_daemon_threads_run():
    script = """
def run_often():
    while True: session.run([])
def compile_often():
    while True: _core.Engine().compile(builder.build())
for target in (run_for_ever, run_often, compile_often):
    threading.Thread(target=target, daemon=True).start()
started.wait()
print("bye")
"""
    assert run_script(ENDLESS + script) == "bye"


@pytest.mark.parametrize("rows", ["2", "batch"])
def test_a_forked_child_gets_an_error_can_start_afresh_and_exits_cleanly(tmp_path, rows):
    onnx.save(affine(rows), tmp_path / "affine.onnx")
    script = """
        import os, sys, warnings, numpy as np, greenroom
        warnings.simplefilter("ignore", DeprecationWarning)
        x = np.ones((2, 3), np.float32)
        session = greenroom.Session(sys.argv[1], threads=2)
        (kept,) = session.run([x])
        if os.fork() == 0:
            try:
                session.run([x])
            except greenroom.UnavailableError as error:
                print("fork" in str(error), kept.sum())
            print(greenroom.Session(sys.argv[1], threads=2).run([x])[0].sum())
            sys.exit(0)
        print(os.wait()[1], session.run([x])[0].sum())
    """
    lines = run_script(script, tmp_path / "affine.onnx").splitlines()
    assert lines == ["True 18.0", "18.0", "0 18.0"]


def test_the_threads_use_every_core_though_openmp_has_bound_the_caller_to_one():
    script = """
        import os
        allowed = os.sched_getaffinity(0)
        import torch, greenroom
        torch.ones(1 << 20).sum()
        before = set(os.listdir("/proc/self/task"))
        engine = greenroom._core.Engine(threads=2)
        new = set(os.listdir("/proc/self/task")) - before
        print({os.sched_getaffinity(int(thread)) == allowed for thread in new})
    """
    assert run_script(script, env={**os.environ, "OMP_PROC_BIND": "true"}) == "{True}"
