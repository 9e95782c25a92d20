title: Keep `rank_zero_only.rank` per thread on TPU v2 and v3
issues: [19035]
symptom: On a v2-8 or v3-8, a run leaves no `metrics.csv`, `hparams.yaml` or TensorBoard file, or has every row twice.
cause: >-
  These hosts run two ranks as threads of one process, and both assign `rank_zero_only.rank`. The last one decides
  whether both log or neither.
change: Where a process has several devices, the rank reads as that of the calling thread.
changelog:
  fabric:
    - Fixed missing or doubled logs on TPU v2 and v3, where two threads raced on `rank_zero_only.rank`
  pytorch:
    - Fixed missing or doubled logs on TPU v2 and v3, where two threads raced on `rank_zero_only.rank`
behaviour:
  - On TPU v2 and v3, `rank_zero_only.rank` compares, formats and converts like an `int`, but is not one.
edits:
  fabric/strategies/xla.py: [XLAStrategy.setup_environment]
  fabric/strategies/xla_fsdp.py: [XLAFSDPStrategy.setup_environment]
  pytorch/strategies/xla.py: [XLAStrategy.setup_distributed]
tests:
  tests_fabric/utilities/test_xla_rank.py: [test_one_rank_is_rank_zero]
  tests_pytorch/loggers/test_xla_rank_zero.py:
    - test_logs_exist_when_rank_one_starts_last
    - test_logs_are_single_when_rank_zero_starts_last
    - test_two_threads_keep_their_ranks
