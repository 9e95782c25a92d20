title: Supervise Fabric's TorchTPU workers
part_of: torchtpu
backend: torchtpu
fork_only: true
needs:
  - torchtpu-fabric-ddp
after:
  - script-ranks
  - pending-writes
  - preemption
  - replicas
  - sharded-streams
symptom: >-
  A script that seeds before the launch can't launch. An error on one rank can hang the job, and a notebook can't
  use several chips. A weight that is unfrozen after the set-up drifts apart between the ranks.
cause: >-
  Seeding starts the runtime, and Lightning's launchers don't watch over their ranks. DDP averages only what was trainable
  when it wrapped the module.
change: >-
  The ranks run under the supervised launcher. A seed reaches the chip when it is first used. The strategy averages the
  gradients that DDP leaves out, and warns of drift.
changelog:
  fabric:
    - Changed DDP through TorchTPU to run in supervised workers
edits:
  fabric/connector__torchtpu_launch.py:
    - _Connector._init_strategy
tests:
  - tests_fabric/strategies/test_torchtpu_launch.py
  - tests_fabric/strategies/test_torchtpu_replicas.py
