"""Writes the edits into a clone of Lightning, as pull requests or as the whole fork."""

from pathlib import Path

CHECKOUT = Path(__file__).parents[3]
SOURCE = "src/lightning/"
_LANDMARKS = (f"{SOURCE}fabric/fabric.py", f"{SOURCE}pytorch/trainer/trainer.py")


class ExportError(ValueError):
    """The export can't go on. The clone is as it was."""


def require_lightning(folder: Path) -> None:
    for landmark in _LANDMARKS:
        if not (folder / landmark).is_file():
            raise ExportError(
                f"{folder} is not a clone of Lightning: it has no {landmark}. Pass the top folder of a clone of"
                " https://github.com/Lightning-AI/pytorch-lightning."
            )
