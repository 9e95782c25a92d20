title: Keep a batch's types, its hooks and its loader's state on several XLA devices
after: [data-loading, atomic-checkpoints]
loses: a loader's place, so that resuming restarts the epoch
symptom: >-
  A namedtuple in a batch becomes a list, and an enum or a class raises. The transfer hooks get a batch that is on the
  device already, and `move_to_device=False` has no effect. A loader's `state_dict` is never saved.
cause: torch_xla's loader rebuilds each batch with a walker of its own, hides the loader's methods, and reads ahead.
change: >-
  torch_xla is given only the tensors, which are then put back in their places. It is given none where a hook does the
  transfer. A loader with a state is read when its batch is needed.
changelog:
  fabric:
    - Fixed batches changing their types on XLA, `move_to_device=False` being ignored, and loaders losing their state
  pytorch:
    - Fixed batches changing their types on XLA, transfer hooks getting moved batches, and loaders losing their state
behaviour:
  - A `transfer_batch_to_device` of the user's must move the batch on XLA too, where the loader had done so.
  - A tuple in a batch stays a tuple, where it became a list.
edits:
  fabric/fabric__batches.py: [Fabric._setup_dataloader]
  fabric/strategies/xla__batches.py: [XLAStrategy.process_dataloader]
  fabric/strategies/xla_fsdp__batches.py: [XLAFSDPStrategy.process_dataloader]
  pytorch/strategies/xla__batches.py:
    - XLAStrategy._has_data_hook
    - XLAStrategy._loop_transfers_batches
    - XLAStrategy.process_dataloader
    - XLAStrategy.batch_to_device
tests: [tests_fabric/utilities/test_xla_batches.py, tests_pytorch/trainer/test_xla_batches.py]
