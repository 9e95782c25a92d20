"""What the strategies for TorchTPU share."""
