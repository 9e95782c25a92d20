title: End the graph after each batch on one XLA device
part_of: one-graph-per-step
symptom: On one device, a whole validation epoch is compiled as one graph.
cause: Without an optimizer step, nothing ends the graph between batches.
change: The one-device strategies end it after each batch.
changelog:
  fabric:
    - Fixed all batches without an optimizer step being compiled as one graph on a single XLA device
  pytorch:
    - Fixed all batches without an optimizer step being compiled as one graph on a single XLA device
edits:
  fabric/strategies/single_xla.py: [SingleDeviceXLAStrategy.process_dataloader]
  pytorch/strategies/single_xla.py: [SingleDeviceXLAStrategy.batch_to_device]
tests:
  - tests_fabric/strategies/test_xla_graphs.py
  - tests_pytorch/trainer/test_xla_graphs.py::test_one_device_compiles_the_same_for_any_number_of_batches
