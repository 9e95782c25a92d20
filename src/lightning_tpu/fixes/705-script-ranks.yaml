title: Support `torchrun`, and `fabric.launch()` without a function, on XLA
fork_only: true
needs: [process-group]
after: [prediction-sockets]
symptom: >-
  `fabric.launch()` is refused without a function. Under `torchrun`, each process tries to start workers on all devices.
cause: The XLA launchers can only fork workers for a function.
change: >-
  Where a process has one rank, a process that `torchrun` has started connects to the others and runs the job itself.
  `fabric.launch()` starts the script again for each rank. TPU v2 and v3 refuse both, and name the way out.
changelog:
  fabric:
    - Added support for `torchrun`, and for `launch()` without a function, on TPU v4 and later
  pytorch:
    - Added support for `torchrun` on TPU v4 and later
edits:
  fabric/fabric__script.py: [Fabric.launch]
  fabric/strategies/launchers/launcher__script.py: [_Launcher._start_script_ranks]
  fabric/strategies/launchers/xla__script.py:
    - _XLALauncher.__init__
    - _XLALauncher._start_script_ranks
    - _XLALauncher.launch
  pytorch/strategies/launchers/xla__script.py: [_XLALauncher.__init__, _XLALauncher.launch]
  pytorch/strategies/xla__script.py: [XLAStrategy.teardown]
tests: [tests_pytorch/strategies/launchers/test_xla_script.py]
