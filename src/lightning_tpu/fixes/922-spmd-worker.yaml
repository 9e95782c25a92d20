title: Run a sharded job in one supervised worker
part_of: spmd
fork_only: true
needs: [spmd-trainer, supervised-launch]
after: [preemption, script-ranks, pending-writes]
symptom: After a run with `xla_spmd`, the process can't launch on all cores, and its children inherit SPMD mode.
cause: torch_xla can't leave that mode, and keeps it in an environment variable.
change: Each stage, and each function that Fabric launches, runs in a fork. Its state comes back as that of rank 0 does.
changelog:
  fabric:
    - Changed `XLASPMDStrategy` to run a launched function in a worker
  pytorch:
    - Changed `XLASPMDStrategy` to run each stage in a worker
edits:
  fabric/strategies/single_xla__worker.py:
    - SingleDeviceXLAStrategy._configure_launcher
    - SingleDeviceXLAStrategy.optimizer_step
  pytorch/strategies/single_xla__worker.py:
    - SingleDeviceXLAStrategy._configure_launcher
    - SingleDeviceXLAStrategy.save_checkpoint
    - SingleDeviceXLAStrategy._ranks_stop_here
tests:
  - tests_pytorch/strategies/launchers/test_xla_spmd.py
  - tests_pytorch/strategies/test_xla_spmd.py::test_shards_resume_as_replicas
