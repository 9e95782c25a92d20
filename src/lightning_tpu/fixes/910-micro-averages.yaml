title: Let torchmetrics' functions take a micro average on XLA
fork_only: true
after: [torchmetrics]
symptom: >-
  `accuracy(predictions, target, task="multiclass", num_classes=3)` raises "Value out of range" on XLA, and so do the other
  functions with `average="micro"`. It is pytorch-tabular's default metric.
cause: They call `sum(dim=0)` on counts that have no dimensions, which torch_xla refuses.
change: On an XLA device, those counts get a dimension of size one.
changelog:
  fabric:
    - Fixed torchmetrics' multiclass functions raising on XLA with `average="micro"`
edits:
  fabric/accelerators/xla__micro_averages.py: [XLAAccelerator.setup_device]
tests: [tests_fabric/utilities/test_xla_micro_averages.py]
