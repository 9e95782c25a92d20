title: Average weights within the next step's graph on XLA
fork_only: true
needs: [lazy-logging]
after: [keep-parameters, graph-per-batch, batch-objects]
symptom: "`EMAWeightAveraging` takes 4 graphs and 2 reads on each step."
cause: >-
  `AveragedModel` branches twice on a count that is on the device, and its update comes after the step's graph has
  ended.
change: The count stays on the CPU, and the graph that holds the update stays open for the next batch.
changelog:
  pytorch:
    - Fixed `WeightAveraging` and `EMAWeightAveraging` costing XLA graphs and blocking reads
edits:
  pytorch/callbacks/weight_averaging__graph.py: [WeightAveraging.setup, WeightAveraging.on_train_batch_end]
  pytorch/strategies/single_xla__averaging.py:
    - SingleDeviceXLAStrategy._run_with_next_step
    - SingleDeviceXLAStrategy.batch_to_device
  pytorch/strategies/strategy__averaging.py: [Strategy._run_with_next_step]
  pytorch/strategies/xla__averaging.py: [XLAStrategy._run_with_next_step]
tests: [tests_pytorch/callbacks/test_xla_weight_averaging.py]
