title: Give every XLA rank a default process group
fork_only: true
needs: [supervised-launch, torchmetrics, sync-batchnorm]
after: [collectives, preemption]
loses: the other ranks' rows, in any code that asks `torch.distributed`
symptom: >-
  Code that asks `torch.distributed`, `RANK` or `WORLD_SIZE` acts as one process. A stream gives every rank the same
  rows, a contrastive loss sees one rank's batch, and `DistributedSampler(data)` raises.
cause: The XLA strategies make no process group, and set no variables.
change: >-
  Each rank gets a default group that runs on the strategy's collectives, for CPU and XLA tensors. Its threads and its
  loaders' workers know their rank too.
changelog:
  fabric:
    - Added a default `torch.distributed` process group to every XLA rank
  pytorch:
    - Added a default `torch.distributed` process group to every XLA rank
behaviour:
  - "`torch.distributed.is_initialized()` is true in an XLA rank, so code behind that check now runs, as with DDP."
edits:
  fabric/strategies/xla__distributed.py: [XLAStrategy.setup_environment, XLAStrategy.optimizer_step]
  fabric/strategies/xla_fsdp__distributed.py: [XLAFSDPStrategy.setup_environment]
  pytorch/loops/training_epoch_loop__distributed.py: [_TrainingEpochLoop._broadcast_sigterm_tensor]
  pytorch/strategies/strategy__distributed.py: [Strategy._broadcasts_sigterm]
  pytorch/strategies/xla__distributed.py:
    - XLAStrategy._broadcasts_sigterm
    - XLAStrategy.setup_environment
    - XLAStrategy._is_in_training_batch
    - XLAStrategy._process_group_of_one
tests:
  - tests_fabric/utilities/test_xla_data_pipes.py
  - tests_fabric/utilities/test_xla_distributed.py
  - tests_pytorch/trainer/test_xla_distributed.py
