"""The patches of other libraries that several ranks need on either runtime. ``index.py`` lists and applies them."""
