import itertools
import threading
import time

import pytest
import torch

from lightning.fabric import Fabric


@pytest.mark.tpu("1x1")
def test_no_other_thread_runs_while_a_graph_is_hashed():
    """Two ranks of a process would race in torch_xla. That crashes too seldom to wait for."""
    from lightning.fabric.utilities.xla.binary import _pending_graph_hash

    one = torch.ones(3).to(Fabric(accelerator="tpu", devices=1).device)
    _pending_graph_hash()
    _pending, ticks, done = [sum([one] * 1000) for _ in range(100)], [], threading.Event()

    def tick():
        while not done.wait(1e-4):
            ticks.append(time.monotonic())

    (thread := threading.Thread(target=tick)).start()
    ticks.append(time.monotonic())
    start = time.thread_time()
    _pending_graph_hash()
    work = time.thread_time() - start
    ticks.append(time.monotonic())
    done.set()
    thread.join()
    assert max(after - before for before, after in itertools.pairwise(sorted(ticks))) > work / 2
