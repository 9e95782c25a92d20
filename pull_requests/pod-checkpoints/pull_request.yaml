title: Resume on a TPU pod whose hosts have a disk each
after: [broadcast]
issues: [3058]
symptom: Only the host of global rank 0 has the checkpoints, so the others fail to load them, or load none.
cause: Every rank resolves `ckpt_path` and reads the file by itself.
change: All ranks use the path that rank 0 resolves. Where the hosts' files differ, rank 0 reads and broadcasts its own.
changelog:
  pytorch:
    - Fixed resuming on a TPU pod whose hosts don't share a disk
edits:
  pytorch/trainer/connectors/checkpoint_connector.py:
    - _CheckpointConnector.resume_start
    - _CheckpointConnector._select_ckpt_path
  pytorch/strategies/strategy.py: [Strategy._differs_between_hosts, Strategy._from_rank_zero]
  pytorch/strategies/xla.py: [XLAStrategy._differs_between_hosts, XLAStrategy._from_rank_zero]
tests:
  tests_pytorch/checkpointing/test_xla_pod.py: [test_ranks_without_the_file_resume_from_rank_zeros]
