title: Accept any `CheckpointIO` on XLA
after: [atomic-checkpoints]
symptom: >-
  A subclass of `TorchCheckpointIO`, such as darts has, raises `TypeError`. `AsyncCheckpointIO()` raises
  `AssertionError`, and around `XLACheckpointIO` it reads the device from its thread while the rank goes on.
cause: Only `XLACheckpointIO` brings a checkpoint to the CPU, so the strategies refuse the others.
change: The strategies bring it to the CPU before any plugin sees it, and give a wrapper that has no plugin the default.
changelog:
  fabric:
    - Added support for any `CheckpointIO` to the XLA strategies
  pytorch:
    - Added support for any `CheckpointIO` to the XLA strategies
edits:
  fabric/strategies/single_xla__checkpoint_io.py:
    - SingleDeviceXLAStrategy.checkpoint_io
    - SingleDeviceXLAStrategy.save_checkpoint
  fabric/strategies/xla__checkpoint_io.py: [XLAStrategy.checkpoint_io, XLAStrategy.save_checkpoint]
  fabric/strategies/xla_fsdp__checkpoint_io.py: [XLAFSDPStrategy.checkpoint_io, XLAFSDPStrategy._save_checkpoint_shard]
  pytorch/strategies/single_xla__checkpoint_io.py:
    - SingleDeviceXLAStrategy.checkpoint_io
    - SingleDeviceXLAStrategy.save_checkpoint
  pytorch/strategies/xla__checkpoint_io.py: [XLAStrategy.checkpoint_io, XLAStrategy.save_checkpoint]
tests: [tests_pytorch/plugins/test_xla_checkpoint_io.py]
