"""Every patch of another library that torch_xla needs. ``index.py`` lists and applies them."""
