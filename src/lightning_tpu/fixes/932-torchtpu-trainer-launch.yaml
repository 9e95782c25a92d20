title: Supervise the Trainer's TorchTPU workers
part_of: torchtpu
backend: torchtpu
fork_only: true
needs:
  - torchtpu-trainer-ddp
after:
  - torchtpu-fabric-launch
  - preemption
  - prediction-sockets
  - local-classes
  - exact-evaluation
  - replicas
  - lr-finder
  - spmd-trainer
loses: the predictions of all ranks but one, with TorchTPU
symptom: >-
  A script that seeds before the launch can't launch. An error on one rank can hang the job, and a notebook can't
  use several chips. Each rank writes its own predictions.
cause: Seeding starts the runtime, and Lightning's launchers don't watch over their ranks.
change: >-
  The ranks run under the supervised launcher. A seed reaches the chip when it is first used. Predictions are gathered
  as on XLA. The strategy averages the gradients that DDP leaves out, and warns of drift.
changelog:
  pytorch:
    - Changed DDP through TorchTPU to run in supervised workers, and to gather predictions
edits:
  pytorch/trainer/connectors/accelerator_connector__torchtpu_launch.py:
    - _AcceleratorConnector._init_strategy
tests:
  - tests_pytorch/strategies/test_torchtpu_launch.py
  - tests_pytorch/strategies/test_torchtpu_replicas.py
