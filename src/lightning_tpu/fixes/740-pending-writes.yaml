title: Finish asynchronous checkpoints before XLA workers start or end
fork_only: true
needs: [checkpoint-plugins, supervised-launch]
loses: checkpoints of an `AsyncCheckpointIO`
symptom: >-
  `AsyncCheckpointIO` loses what is saved at the end of a worker, and everything once the main process has used it.
cause: A worker ends without waiting for its threads, and a fork gets the executor without its thread.
change: The launcher waits for the plugin before it forks, and each rank does when its function ends or is interrupted.
changelog:
  fabric:
    - Fixed asynchronous checkpoints being lost when an XLA worker ends
  pytorch:
    - Fixed asynchronous checkpoints being lost when an XLA worker starts or ends
edits:
  fabric/strategies/launchers/xla__checkpoint_io.py: [_XLALauncher.launch]
  pytorch/strategies/launchers/xla__checkpoint_io.py: [_XLALauncher.launch]
  pytorch/strategies/xla__pending_writes.py: [XLAStrategy.on_exception]
tests: [tests_pytorch/plugins/test_xla_pending_writes.py]
