"""Validation and testing on several ranks, with the results of one device."""
