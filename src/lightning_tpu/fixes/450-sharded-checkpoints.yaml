title: Save and load XLA checkpoints as folders of shards
part_of: spmd
after: [atomic-checkpoints, checkpoint-plugins]
symptom: A checkpoint of tensors that SPMD has sharded is gathered on the host, all at once.
cause: '`XLACheckpointIO` writes only single files.'
change: >-
  `XLACheckpointIO(sharded=True)` writes a folder with `torch.distributed.checkpoint`, and a failure leaves the old one.
  Any `XLACheckpointIO` loads such a folder.
changelog:
  fabric:
    - Added `XLACheckpointIO(sharded=True)`
docs:
  source-pytorch/common/checkpointing_expert.rst: |
    On a TPU, ``XLACheckpointIO(sharded=True)`` saves a folder in the format of ``torch.distributed.checkpoint``.
edits:
  fabric/plugins/io/xla__shards.py:
    - XLACheckpointIO.__doc__
    - XLACheckpointIO._saves_shards
    - XLACheckpointIO.__init__
    - XLACheckpointIO.save_checkpoint
    - XLACheckpointIO.load_checkpoint
tests: [tests_fabric/plugins/io/test_xla_shards.py]
