"""A job that is interrupted, started again, and compared with one that was not."""
