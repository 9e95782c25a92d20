title: Keep XLA replicas the same, and warn if they drift apart
fork_only: true
needs: [gradient-clipping, supervised-launch, lazy-logging]
after: [collectives, host-flags]
loses: the warning that the ranks' weights differ
symptom: >-
  With batch normalization, one input gives another output on each rank. Weights that differ between the ranks go
  unnoticed, and a parameter without a gradient costs a read on every step.
cause: Nothing broadcasts buffers or compares replicas, and only the devices can tell who has used a parameter.
change: >-
  Buffers that have changed are broadcast within the step's graph, and a checksum of each parameter is compared at the
  end of an epoch and in `fabric.save`. The ranks of one host tell each other what has changed through shared memory.
changelog:
  fabric:
    - Changed XLA ranks to take rank 0's buffers, as with DDP
    - Added a warning to `Fabric.save` if the weights of XLA ranks differ
  pytorch:
    - Changed XLA ranks to take rank 0's buffers, as with DDP
    - Added a warning if the weights of XLA ranks differ at the end of an epoch
behaviour:
  - A buffer no longer keeps a value for each rank, unless `_ddp_params_and_buffers_to_ignore` names it.
edits:
  fabric/strategies/xla__replicas.py:
    - XLAStrategy._has_drifted
    - XLAStrategy.setup_environment
    - XLAStrategy._after_backward
    - XLAStrategy.save_checkpoint
  pytorch/loops/evaluation_loop__replicas.py: [_EvaluationLoop._on_evaluation_epoch_start]
  pytorch/loops/fit_loop__replicas.py: [_FitLoop.on_advance_end]
  pytorch/plugins/precision/xla__replicas.py: [XLAPrecision.post_backward]
  pytorch/strategies/strategy__replicas.py: [Strategy._sync_buffers, Strategy._compare_replicas]
  pytorch/strategies/xla__replicas.py:
    - XLAStrategy._has_drifted
    - XLAStrategy.setup_environment
    - XLAStrategy.pre_backward
    - XLAStrategy._sync_buffers
    - XLAStrategy._compare_replicas
tests: [tests_fabric/strategies/test_xla_replicas.py, tests_pytorch/trainer/test_xla_replicas.py]
