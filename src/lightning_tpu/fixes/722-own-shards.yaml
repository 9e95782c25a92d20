title: Leave the shards of a module that shards itself alone on XLA
fork_only: true
needs: [clip-once]
after: [replicas]
loses: the weights of a module that wraps itself in FSDP
symptom: A module that wraps its layers in torch_xla's FSDP trains from wrong weights.
cause: The initial broadcast overwrites every rank's shards with those of rank 0.
change: >-
  It covers only the other parameters, and the buffers. FSDP's placeholders are renewed, or a layer that was initialized
  on the device would keep its first weights. Clipping by norm, which would see one shard, is refused.
changelog:
  fabric:
    - Fixed `XLAStrategy` overwriting the shards of a module that is wrapped in torch_xla's FSDP
  pytorch:
    - Fixed `XLAStrategy` overwriting the shards of a module that is wrapped in torch_xla's FSDP
edits:
  fabric/strategies/xla__shards.py: [XLAStrategy.setup_module, XLAStrategy.clip_gradients_norm]
  pytorch/plugins/precision/xla__shards.py: [XLAPrecision.clip_grad_by_norm]
  pytorch/strategies/xla__shards.py: [XLAStrategy.setup]
tests: [tests_pytorch/strategies/test_xla_shards.py]
