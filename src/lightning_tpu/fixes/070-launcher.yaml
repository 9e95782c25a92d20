title: Supervise XLA workers, and bring rank 0's state back whole
issues: [18131, 18775, 20891]
needs: [csv-durability, rank-zero, broadcast, data-loading]
symptom: >-
  A job that is slow or impossible to pickle hangs at launch, as does any job in which one rank raises. Ctrl-C stops
  nothing, and a killed parent leaves orphans. On v2 and v3 the model comes back untrained, results come from any
  rank, two jobs can swap weights, and each stage logs to a new folder or deletes the last one's rows. The Trainer's
  progress stays in the workers, so a second `fit` is refused.
cause: >-
  The job is pickled into a process pool that `xmp.spawn` waits on without handles. Both threads of a process train
  copies, every rank takes itself for rank 0 after teardown, and weights return through a file with a fixed name. The
  stacks in #18131 are those of Python 3.8's process pool hiding a pickling error, which is an inference. The
  "Unsupported nprocs" warning there only marks Lightning 2.0.x.
change: >-
  `xmp.spawn` runs in a process group that the main process watches, and `fork` carries the job. Errors, logger state
  and what rank 0 has changed come back over sockets. Dead workers and stalls are reported. The workers also seed
  their devices, give the second thread of a process random streams of its own, and drop Kaggle's preset variables.
changelog:
  fabric:
    - Fixed hangs, orphaned processes and lost weights and logs in the XLA launcher
  pytorch:
    - Fixed hangs, orphaned processes and lost weights, logs and Trainer state in the XLA launcher
behaviour:
  - After a stage, the module, callbacks, DataModule and loggers in the main process are as rank 0 left them.
  - A logger's writing methods run on rank 0 alone, with or without `@rank_zero_only`.
  - Ranks keep their rank in `on_fit_end` and `teardown`, where all read 0.
  - CPU tensors are no longer moved to shared memory, so each rank has its own.
edits:
  fabric/strategies/launchers/xla.py: [_XLALauncher.__doc__, _XLALauncher.launch]
  pytorch/strategies/launchers/xla.py:
    - _XLALauncher.__doc__
    - _XLALauncher._lost_state
    - _XLALauncher._ran_exception_hooks
    - _XLALauncher.launch
  pytorch/strategies/xla.py: [XLAStrategy.save_checkpoint, XLAStrategy.setup_optimizers, XLAStrategy.teardown]
removes:
  fabric/strategies/launchers/xla.py: [_XLALauncher._wrapping_function, _rank_teardown]
  pytorch/strategies/launchers/xla.py: [_XLALauncher._wrapping_function, _XLALauncher._collect_rank_zero_results]
tests:
  - tests_fabric/strategies/launchers/test_xla.py
  - tests_pytorch/loggers/test_xla_launch.py
  - tests_pytorch/strategies/launchers/test_xla.py
  - tests_pytorch/strategies/launchers/test_xla_failures.py
  - tests_pytorch/strategies/launchers/test_xla_stalls.py
  - tests_pytorch/strategies/launchers/test_xla_state.py
