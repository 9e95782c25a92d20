title: Write XLA checkpoints atomically through fsspec, and remove them on the rank that wrote them
symptom: >-
  A kill or a full disk during a save destroys the previous `last.ckpt`. With an fsspec URL as root, the first
  checkpoint fails. Where global rank 0 is not local rank 0, `save_top_k` keeps every file. Tied weights are stored
  twice. A tuple among the hyperparameters reloads as a list, an enum or a class raises, and loading a `Metric` starts
  the runtime.
cause: "`torch.save` gets the path itself, torch_xla's walker rebuilds the content, and local rank 0 does the removing."
change: >-
  The file is replaced in one step, and global rank 0 removes checkpoints. Only tensors and devices are replaced in the
  content, and tied tensors are read once.
behaviour:
  - Hyperparameters are stored as on other accelerators, so an OmegaConf among them needs `weights_only=False` to load.
changelog:
  fabric:
    - Fixed `XLACheckpointIO` destroying the previous checkpoint in a failed save, and failing on fsspec URLs
  pytorch:
    - Fixed old checkpoints being removed by another XLA rank than the one that saved them
edits:
  fabric/plugins/io/xla.py: [XLACheckpointIO.save_checkpoint]
  pytorch/strategies/xla.py: [XLAStrategy.remove_checkpoint]
tests:
  tests_fabric/plugins/io/test_xla.py:
    - test_failed_save_keeps_the_previous_checkpoint
    - test_save_to_a_url
    - test_storage_options_are_refused
    - test_objects_stay_what_they_are_and_leave_the_device
    - test_host_copies_are_read_at_once_and_freed_at_once
