"""What only TPU v2 and v3 need, where each process runs two ranks as threads."""
