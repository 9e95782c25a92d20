title: Start XLA workers without pickling the job
after: [thread-rank, trained-weights, csv-hand-over]
issues: [18131]
symptom: >-
  `fit` hangs at launch, or fails, when the Trainer holds something that is slow or impossible to pickle, such as a
  tracker's client. That this is the cause of #18131 is an inference from its stacks.
cause: "`xmp.spawn` sends its arguments through a process pool, which pickles them although the workers are forked."
change: The workers inherit the job, as those of `ddp_fork` do.
changelog:
  pytorch:
    - Fixed a hang at launch on XLA for a job that is slow or impossible to pickle
behaviour:
  - CPU tensors are no longer moved to shared memory, so each process has its own.
edits:
  pytorch/strategies/launchers/xla.py: [_XLALauncher.__doc__, _XLALauncher.launch]
tests:
  tests_pytorch/strategies/launchers/test_xla_launch_by_fork.py: [test_job_reaches_the_worker_unpickled]
  tests_pytorch/strategies/launchers/test_xla.py: [test_logger_that_cannot_be_pickled]
