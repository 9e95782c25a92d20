import inspect
import warnings
from pathlib import Path

import torch


def catch_slowness(folder):
    """Returns a function that takes the warnings of slow steps so far, from this process and its forks."""
    file = Path(folder, "slowness.txt")
    file.touch()

    def show(message, *_):
        if "PL_XLA_SLOWNESS_WARNINGS" in str(message):
            with file.open("a") as stream:
                stream.write(f"{message}\0")

    def take():
        messages = file.read_text().split("\0")[:-1]
        file.write_text("")
        return messages

    warnings.simplefilter("always")
    warnings.showwarning = show
    return take


def line_of(function, text):
    """``file:number`` of the first line of ``function`` that holds ``text``."""
    lines, first = inspect.getsourcelines(function)
    return f"{inspect.getsourcefile(function)}:{first + next(i for i, line in enumerate(lines) if text in line)} "


def padded(lengths, ranks=1):
    """A loader that gives each rank one batch of each length."""
    rows = [
        {"tokens": torch.rand(2, length, 4), "label": torch.ones(2), "text": ["a", "b"]}
        for length in lengths
        for _ in range(ranks)
    ]
    return torch.utils.data.DataLoader(rows, batch_size=None)
