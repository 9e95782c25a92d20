"""``torch.distributed`` for XLA ranks, on the collectives that the strategies use."""
