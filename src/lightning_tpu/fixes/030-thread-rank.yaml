title: Keep `rank_zero_only.rank` per thread on TPU v2 and v3
issues: [19035]
part_of: rank-zero
loses: all logs, on TPU v2 and v3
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
  - tests_fabric/utilities/test_xla_rank.py::test_one_rank_is_rank_zero
  - tests_pytorch/loggers/test_xla_rank_zero.py
