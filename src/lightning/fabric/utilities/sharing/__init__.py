"""Gives each of several ranks its part of the batches that one device would run."""
