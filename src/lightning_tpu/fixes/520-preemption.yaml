title: Stop all XLA ranks at the same step on SIGTERM and Ctrl-C
fork_only: true
needs: [supervised-launch]
loses: the steps since the last checkpoint, on SIGTERM
symptom: SIGTERM ends the main process and leaves the workers training. No hook runs, and no checkpoint is saved.
cause: The ranks are threads, which can't handle signals, and they have no way to agree on a step.
change: >-
  The ranks agree through shared memory on the first step that none has passed. There the Trainer runs `on_exception` in
  the workers.
changelog:
  pytorch:
    - Fixed SIGTERM not stopping the XLA ranks at the same step, and not running `on_exception` there
edits:
  pytorch/strategies/launchers/launcher.py: [_Launcher._ran_exception_hooks]
  pytorch/strategies/strategy.py: [Strategy._ranks_stop_here]
  pytorch/strategies/xla__supervised.py: [XLAStrategy._ranks_stop_here]
  pytorch/trainer/call.py: [_interrupt]
  pytorch/trainer/trainer.py: [Trainer.received_sigterm]
tests: [tests_fabric/strategies/launchers/test_xla_preemption.py, tests_pytorch/trainer/test_xla_preemption.py]
