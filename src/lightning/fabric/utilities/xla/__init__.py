"""What the XLA strategies of Fabric and Trainer share."""
