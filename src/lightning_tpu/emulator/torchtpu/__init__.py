"""Runs the real TorchTPU on OpenXLA's plugin for the CPU. The chips and a group of several ranks are stand-ins."""
