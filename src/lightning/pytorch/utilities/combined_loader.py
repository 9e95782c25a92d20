from contextlib import nullcontext
from typing import Any

from typing_extensions import Self, override

from lightning.pytorch.utilities import combined_loader as upstream
from lightning_tpu.graft import Amend, original


class CombinedLoader(upstream.CombinedLoader, metaclass=Amend):
    # While a TPU trains on it, these note where its loaders stand
    _bookmarks: Any = None

    @override
    def __iter__(self) -> Self:
        with nullcontext() if self._bookmarks is None else self._bookmarks.standing_in():
            return original(CombinedLoader.__iter__)(self)
