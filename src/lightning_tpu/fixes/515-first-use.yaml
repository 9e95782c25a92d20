title: Say which one-device run has taken the XLA runtime
part_of: launcher
fork_only: true
needs: [one-device, supervised-launch]
symptom: A launch on all cores raises "Runtime is already initialized", and does not say which line is to blame.
cause: A Trainer or Fabric with one device starts the runtime in the main process, and keeps it.
change: The one-device strategies note the user's line, and the launcher's error names it.
changelog:
  fabric:
    - Changed the error for a runtime that has started to name the one-device run that started it
edits:
  fabric/strategies/single_xla__first_use.py: [SingleDeviceXLAStrategy.root_device]
  pytorch/strategies/single_xla__first_use.py: [SingleDeviceXLAStrategy.setup_environment]
tests: [tests_pytorch/trainer/test_xla_random.py::test_runtime_is_claimed_by_use_and_the_error_says_where]
