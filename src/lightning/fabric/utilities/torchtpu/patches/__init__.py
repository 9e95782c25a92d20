"""Every patch of another library that TorchTPU needs. ``index.py`` lists and applies them."""
