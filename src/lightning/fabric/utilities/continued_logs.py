"""Tells a logger that opens its folder whether the run may continue what is there."""

from contextvars import ContextVar

_continues_logs = ContextVar("continues_logs", default=False)
