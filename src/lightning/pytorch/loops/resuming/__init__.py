"""Lets a ``fit`` go on from a checkpoint as if it had never stopped."""
