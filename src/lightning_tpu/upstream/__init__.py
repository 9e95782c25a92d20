"""Writes the edits into a clone of Lightning, one commit per fix."""


class ExportError(ValueError):
    """The export can't go on. The clone is as it was."""
