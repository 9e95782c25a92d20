"""Explains why the steps of a job keep compiling, on any device that compiles."""
