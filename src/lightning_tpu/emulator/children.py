"""Ends a job's forks with their parents, so that a job that would leave orphans on a TPU leaves none here."""

import os
import signal
import threading

from lightning_tpu.processes import end_with_parent


def end_children_with_their_parents() -> None:
    forking = threading.local()

    def note_thread() -> None:
        forking.from_main_thread = threading.current_thread() is threading.main_thread()
        forking.parent = os.getpid()

    def tie_to_parent() -> None:
        # The kernel sends the signal when the forking *thread* ends, so only the main thread's children can be tied
        if forking.from_main_thread:
            end_with_parent()
            if os.getppid() != forking.parent:  # it has ended already
                signal.raise_signal(signal.SIGKILL)

    os.register_at_fork(before=note_thread, after_in_child=tie_to_parent)
