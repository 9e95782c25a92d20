title: Leave the loss undivided on TorchTPU when no gradients are accumulated
part_of: torchtpu
backend: torchtpu
fork_only: true
after:
  - torchtpu-trainer
symptom: A training step runs more programs than a loop by hand.
cause: The loss is divided by `accumulate_grad_batches` even when that is 1, and so is its gradient.
change: A loss on the chip is divided only by a larger number.
changelog:
  pytorch:
    - Changed a training step on TorchTPU to run no program for dividing the loss by 1
edits:
  pytorch/loops/optimization/automatic.py:
    - ClosureResult.from_training_step_output
tests:
  - tests_pytorch/strategies/test_torchtpu_programs.py
