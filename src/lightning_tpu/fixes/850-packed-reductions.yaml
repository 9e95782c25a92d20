title: Reduce the values of a `log_dict`, or of a collection in Fabric, together on XLA
fork_only: true
needs: [collectives, lazy-logging]
after: [exact-evaluation]
symptom: >-
  Ten metrics in one `log_dict(sync_dist=True)` take ten all-reduces on each step. `fabric.all_reduce` of ten tensors
  takes ten graphs too.
cause: Each value is reduced by itself.
change: The small tensors of one dtype are packed into one, which is reduced and taken apart again.
changelog:
  fabric:
    - Changed `Fabric.all_reduce` of a collection on XLA to take one graph, and one all-reduce for its small tensors
  pytorch:
    - Changed `log_dict(sync_dist=True)` on XLA to take one all-reduce for all of its step values
edits:
  fabric/fabric__packing.py: [Fabric.all_reduce]
  fabric/strategies/strategy__packing.py: [Strategy._packs_reductions, Strategy._reduce_together]
  fabric/strategies/xla__packing.py: [XLAStrategy._packs_reductions, XLAStrategy._reduce_together]
  fabric/strategies/xla_fsdp__packing.py: [XLAFSDPStrategy._packs_reductions, XLAFSDPStrategy._reduce_together]
  pytorch/core/module__packing.py: [LightningModule.log_dict]
  pytorch/strategies/strategy__packing.py: [Strategy._packs_reductions, Strategy._reduce_together]
  pytorch/strategies/xla__packing.py: [XLAStrategy._packs_reductions, XLAStrategy._reduce_together]
  pytorch/trainer/connectors/logger_connector/result__packing.py:
    - _ResultCollection._unsynced
    - _ResultCollection.update_metrics
    - _ResultCollection._syncs_step
tests: [tests_fabric/strategies/test_xla_packing.py, tests_pytorch/trainer/test_xla_packing.py]
