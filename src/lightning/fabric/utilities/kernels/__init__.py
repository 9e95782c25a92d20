"""Kernels for the tables of both runtimes, from operations that any device has."""
