title: Shard a model over a TPU host with `Fabric(strategy="xla_spmd")`
part_of: spmd
needs: [one-device]
after: [keep-parameters, precision, graph-per-batch, batch-objects, sharded-checkpoints]
symptom: A model that is larger than one chip has to be rewritten for torch_xla's FSDP wrapper.
cause: No strategy uses torch_xla's SPMD mode.
change: >-
  `XLASPMDStrategy` marks each parameter, gradient and optimizer state with a sharding, and splits a batch by rows. The
  script sees one device.
changelog:
  fabric:
    - Added `XLASPMDStrategy`, which shards a model over the chips of a TPU host
docs:
  source-fabric/api/fabric_args.rst: |
    On a TPU host, ``strategy="xla_spmd"`` shards parameters, gradients and optimizer state over all chips. The script
    sees one device, so its batch size is the global one.
edits: {}
strategies:
  fabric/strategies/xla_spmd.py: XLASPMDStrategy
tests: [tests_fabric/strategies/test_xla_spmd.py]
