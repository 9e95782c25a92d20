title: Keep each parameter the same object when Fabric moves a module to XLA
after: [atomic-checkpoints]
symptom: An optimizer that was built before `fabric.setup` trains nothing, and tied weights come apart.
cause: Moving a module to XLA makes a new parameter for each use.
change: After a move, each old parameter takes over the data of its replacement, as if it had moved in place.
changelog:
  fabric:
    - Fixed tied weights coming apart on XLA, and an optimizer that was built before the move training nothing
edits:
  fabric/strategies/single_xla.py: [SingleDeviceXLAStrategy.module_to_device]
  fabric/strategies/xla.py: [XLAStrategy.module_to_device]
tests:
  tests_fabric/utilities/test_xla_module.py:
    - test_tied_weights_train_and_are_stored_once
    - test_optimizer_built_before_the_move_trains
