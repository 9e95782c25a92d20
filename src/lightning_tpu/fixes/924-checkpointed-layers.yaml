title: Checkpoint activations by layer class on one XLA device
part_of: spmd
fork_only: true
needs: [one-device, activation-checkpointing]
after: [spmd-trainer]
symptom: To recompute a large model's activations, its code has to be changed.
cause: The XLA strategies have no option for it.
change: >-
  `activation_checkpointing_policy` names layer classes, for the one-device strategies and so for `XLASPMDStrategy`. The
  layers are not wrapped, so their weights keep their names.
changelog:
  fabric:
    - Added `activation_checkpointing_policy` to `SingleDeviceXLAStrategy` and `XLASPMDStrategy`
  pytorch:
    - Added `activation_checkpointing_policy` to `SingleDeviceXLAStrategy` and `XLASPMDStrategy`
edits:
  fabric/strategies/single_xla__layers.py:
    - SingleDeviceXLAStrategy._checkpointed_layers
    - SingleDeviceXLAStrategy._has_found_layers
    - SingleDeviceXLAStrategy.__init__
    - SingleDeviceXLAStrategy.setup_module
  pytorch/strategies/single_xla__layers.py:
    - SingleDeviceXLAStrategy._checkpointed_layers
    - SingleDeviceXLAStrategy.__init__
    - SingleDeviceXLAStrategy._setup_model
    - SingleDeviceXLAStrategy.teardown
tests: [tests_pytorch/strategies/test_xla_checkpointed_layers.py]
