"""The variables that environments preset for a TPU, one file for each."""
