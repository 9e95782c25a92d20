title: Save and load XLA checkpoints as folders of shards
after: [atomic-checkpoints]
symptom: A checkpoint of tensors that SPMD has sharded is gathered on the host, all at once.
cause: '`XLACheckpointIO` writes only single files.'
change: >-
  `XLACheckpointIO(sharded=True)` writes a folder with `torch.distributed.checkpoint`, and a failure leaves the old one.
  Such a folder loads wherever a file does.
changelog:
  fabric:
    - Added `XLACheckpointIO(sharded=True)`
docs:
  source-pytorch/common/checkpointing_expert.rst: |
    On a TPU, ``XLACheckpointIO(sharded=True)`` saves a folder in the format of ``torch.distributed.checkpoint``.
edits:
  fabric/plugins/io/xla.py:
    - XLACheckpointIO.__doc__
    - XLACheckpointIO._saves_shards
    - XLACheckpointIO.__init__
    - XLACheckpointIO.save_checkpoint
  fabric/utilities/cloud_io.py: [_load]
  fabric/utilities/load.py: [_load_distributed_checkpoint]
tests:
  tests_fabric/plugins/io/test_xla_shards.py:
    - test_a_folder_of_shards_loads_as_it_was_saved
    - test_lightning_consolidates_a_folder_of_shards
    - test_a_failed_save_leaves_the_old_shards
    - test_an_interrupt_after_the_index_is_replaced_keeps_the_new_shards
    - test_a_file_stays_if_the_shards_cannot_take_its_place
