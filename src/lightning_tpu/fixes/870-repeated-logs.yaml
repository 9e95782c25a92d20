title: Check the arguments of `self.log` once for a tensor on a TPU
fork_only: true
after: [lazy-logging]
symptom: In a small model, ten calls of `self.log` take the host longer than tracing the rest of the step.
cause: Each call inspects the signature of `training_step`, and builds and compares all of its metadata again.
change: A call that repeats an accepted one, with a scalar on the chip, goes straight to the update of its value.
changelog:
  pytorch:
    - Changed repeated calls of `self.log` on a TPU to take less time on the host
edits:
  pytorch/core/module__repeats.py: [LightningModule.log]
  pytorch/trainer/connectors/logger_connector/result__repeats.py: [_ResultMetric._checked_call]
tests: [tests_pytorch/trainer/test_xla_repeated_logs.py]
