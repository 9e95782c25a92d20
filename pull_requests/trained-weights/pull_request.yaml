title: Return the weights that rank 0 has trained from the XLA workers
symptom: After `fit` on TPU v2 and v3, the model is untrained. On other TPUs, results come from any rank.
cause: >-
  The two threads of a v2 or v3 process train copies, and the weights are taken from the original. Elsewhere every rank
  takes itself for rank 0 after the strategy's teardown.
change: >-
  The launcher is copied with the job, the threads share the loggers, and torch_xla says which rank sends its results.
changelog:
  pytorch:
    - Fixed `Trainer.fit` leaving the model untrained on TPU v2 and v3, and results coming from any XLA rank
edits:
  pytorch/strategies/launchers/xla.py: [_XLALauncher._wrapping_function]
tests:
  tests_pytorch/strategies/launchers/test_xla_trained_weights.py: [test_copy_that_was_trained_comes_back]
