"""An emulated TPU host: torch_xla's CPU runtime with device discovery, ordinals and collectives replaced."""


class EmulatorError(RuntimeError):
    """Something that the emulator can't do, or a collective that the ranks disagree on."""
