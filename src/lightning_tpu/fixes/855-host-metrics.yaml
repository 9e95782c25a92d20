title: Compute torchmetrics on the host
fork_only: true
after: [torchmetrics, lazy-logging]
symptom: AUROC of 10 classes compiles 42 graphs in the first validation, and runs 48 graphs and 40 reads in each.
cause: "`compute` sorts, filters and branches on its data, so each step is a read and each new length a new shape."
change: >-
  `Metric.compute` reads the metric's tensors in one transfer, runs on the CPU, and sends its result back. `forward`, and
  a metric that has weights, stay on the device.
changelog:
  fabric:
    - Changed `compute` of a torchmetric on XLA to run on the host, and so to compile nothing
  pytorch:
    - Changed `compute` of a torchmetric on XLA to run on the host, and so to compile nothing
behaviour:
  - Inside `compute`, a metric's states, buffers and `device` are the CPU's. Its result is on the XLA device.
edits:
  fabric/accelerators/xla__host_metrics.py: [XLAAccelerator.setup_device]
tests: [tests_fabric/utilities/test_xla_host_metrics.py, tests_pytorch/trainer/test_xla_host_metrics.py]
