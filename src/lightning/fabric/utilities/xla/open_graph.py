"""Lets work that follows the optimizer's step join the next step's graph, in place of running as one of its own."""

from lightning.fabric.utilities.rank_context import _context


def _leave_graph_open() -> None:
    _context.continues_graph = True


def _continues_graph() -> bool:
    """Whether the graph stays open for the next batch. That holds for one batch, so ask once."""
    continues, _context.continues_graph = _context.continues_graph, False
    return continues
