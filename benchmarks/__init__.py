"""``make bench``: Lightning with the fixes, stock Lightning, and torch_xla by hand, on the emulator."""
