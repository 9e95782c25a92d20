title: Sync torchmetrics over all XLA ranks
fork_only: true
after: [gather-writers, thread-inheritance]
loses: all but one rank's share of each `Metric`
symptom: A `Metric` gives one shard's value. With `ReduceLROnPlateau` on it, the replicas diverge.
cause: >-
  torchmetrics syncs only through `torch.distributed`, which is not initialized on XLA. With a process group, it takes
  two or three collectives for each state, and fails where a rank has no data.
change: In the workers, a metric that has no sync function of its own gathers its states through XLA.
changelog:
  fabric:
    - Fixed torchmetrics giving one rank's value on XLA
  pytorch:
    - Fixed torchmetrics giving one rank's value on XLA
behaviour:
  - "`Metric.compute()` is a collective, as with DDP: call it on every rank, or pass `sync_on_compute=False`."
edits:
  fabric/accelerators/xla__metrics.py: [XLAAccelerator.setup_device]
  pytorch/strategies/xla__metrics.py: [XLAStrategy._as_one_device, XLAStrategy._process_group_of_one]
tests:
  - tests_fabric/utilities/test_xla_metrics.py
  - tests_pytorch/trainer/test_xla_metrics.py
  - tests_pytorch/loops/test_exact_evaluation.py::test_each_row_counts_once
