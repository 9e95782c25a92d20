"""Every patch of another library that a forked worker needs. ``index.py`` lists and applies them."""
