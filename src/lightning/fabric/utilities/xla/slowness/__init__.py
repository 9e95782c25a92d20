"""Warns of steps that keep compiling, reading from the device or falling back to the CPU."""
