"""Carries what the workers show in a notebook to its kernel, whole and in order.

A fork of Jupyter's kernel opens a connection for each message. Those of a busy kernel overtake each other or the end of
their cell, and widgets such as a progress bar then break.

"""

import os
import sys
from typing import Any

from lightning.fabric.strategies.launchers.supervised.channel import _Channel
from lightning.fabric.strategies.launchers.supervised.current import _current


class _NotebookOutput:
    """Has no channels outside a notebook."""

    def __init__(self, size: int) -> None:
        self._publisher: Any = getattr(sys.stdout, "pub_thread", None)
        self._pairs = [_Channel.pair() for _ in range(size if self._publisher else 0)]
        self.channels = [own for own, _ in self._pairs]

    def enter_process(self, local_rank: int) -> None:
        if not self._publisher:
            return
        channel, pid, send_alone = self._pairs[local_rank][1], os.getpid(), self._publisher.send_multipart

        def send(parts: list[Any], *args: Any, **kwargs: Any) -> None:
            if os.getpid() == pid:
                channel.send(*map(bytes, parts))
            else:  # a loader's worker, which would mix its bytes with the rank's
                send_alone(parts, *args, **kwargs)

        self._publisher.send_multipart = send
        sys.stdout.session.pid = pid  # type: ignore[union-attr]  # or it drops the messages of a fork

    def publish(self) -> None:
        """Passes on what has arrived, in the main process."""
        for channel in self.channels:
            while parts := channel.receive(wait=False):
                self._publisher.send_multipart(list(parts))

    def close(self) -> None:
        self.publish()
        for pair in self._pairs:
            for channel in pair:
                channel.close()


def _send_to_kernel(launch: Any) -> None:
    launch.notebook.enter_process(_current.progress.local_rank)
