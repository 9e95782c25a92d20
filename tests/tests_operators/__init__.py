"""Compares one device with the CPU, on the samples that PyTorch ships for its own tests."""
