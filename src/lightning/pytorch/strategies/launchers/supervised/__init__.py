"""What the supervised launcher needs to know of a Trainer."""
