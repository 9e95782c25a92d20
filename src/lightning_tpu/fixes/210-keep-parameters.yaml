title: Keep each parameter the same object when a module moves to or from XLA
part_of: module-state
after: [atomic-checkpoints, launch-by-fork]
loses: all training by an optimizer that was built before `fit`
symptom: >-
  An optimizer that was built before the move, such as LightningCLI's, trains nothing. Fabric, teardown on one device
  and `WeightAveraging` untie weights.
cause: Moving a module to or from XLA makes a new parameter for each use.
change: After a move, each old parameter takes over the data of its replacement, as if it had moved in place.
changelog:
  fabric:
    - Fixed tied weights coming apart on XLA, and an optimizer that was built before the move training nothing
  pytorch:
    - Fixed tied weights coming apart on XLA, and an optimizer that was built before the move training nothing
edits:
  fabric/strategies/single_xla.py: [SingleDeviceXLAStrategy.module_to_device]
  fabric/strategies/xla__module.py: [XLAStrategy.module_to_device]
  pytorch/callbacks/weight_averaging.py: [WeightAveraging.setup]
  pytorch/strategies/single_xla.py: [SingleDeviceXLAStrategy.model_to_device, SingleDeviceXLAStrategy.teardown]
  pytorch/strategies/xla__module.py: [XLAStrategy.model_to_device, XLAStrategy.teardown]
tests: [tests_fabric/utilities/test_xla_module.py, tests_pytorch/models/test_xla_early_optimizer.py]
