title: Keep the shards of XLA's FSDP in float32 under true half precision
fork_only: true
needs: [precision]
symptom: With `bf16-true` or `16-true`, setting up a module with `xla_fsdp` fails with "only fp32 parameters are supported".
cause: The precision plugin converts the module before the strategy wraps it.
change: The strategy converts it back. FSDP computes in the precision's type, as before.
changelog:
  fabric:
    - Changed `xla_fsdp` with true half precision to keep its shards in `float32`
edits:
  fabric/strategies/xla_fsdp__half.py: [XLAFSDPStrategy.setup_module]
tests: [tests_fabric/strategies/test_xla_fsdp_precision.py]
