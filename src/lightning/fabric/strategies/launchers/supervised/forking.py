"""Starts the workers of a backend whose runtime has no way of its own to do that."""

import multiprocessing
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


def _fork_workers(
    count: int,
    start_runtime: Callable[[int], None],
    run_rank: Callable[[], None],
    fail: Callable[[BaseException, int, int], None],
) -> None:
    """Each runs one rank. The last two arguments are those of ``_Backend.spawn``."""

    def work(index: int) -> None:
        handler = signal.getsignal(signal.SIGTERM)
        with ThreadPoolExecutor(1) as thread:  # OpenMP hangs on the thread that has forked
            if error := thread.submit(start_runtime, index).exception():
                fail(error, index, count)
            signal.signal(signal.SIGTERM, handler)  # libtpu installs one of its own, which ends the process
            thread.submit(run_rank).result()
        all_done.wait()  # a worker that ends before the state has been sent counts as lost

    fork = multiprocessing.get_context("fork")
    all_done = fork.Barrier(count)
    workers = [fork.Process(target=work, args=(index,)) for index in range(count)]
    for worker in workers:
        worker.start()
    for index, worker in enumerate(workers):
        worker.join()
        if worker.exitcode:  # the spawner has not reported that yet, or has never seen this worker
            fail(RuntimeError(f"The worker ended with status {worker.exitcode}."), index, count)
