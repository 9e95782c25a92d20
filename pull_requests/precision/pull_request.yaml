title: Support mixed precision on XLA, and convert the module for true half precision
after: [trained-weights]
issues: [17927, 18172]
symptom: >-
  `precision="bf16-mixed"` and `"16-mixed"` raise `ValueError`. With `"bf16-true"`, logged values accumulate in bfloat16
  and later Trainers run in it too. `"16-true"` runs in float32.
cause: >-
  The plugins only set `XLA_USE_BF16` or `XLA_USE_F16`. torch_xla reads the first once per process and applies it to
  every float32 tensor, and no longer knows the second.
change: Mixed precision uses `torch.autocast`. True half precision converts the module and its inputs.
changelog:
  fabric:
    - Added `precision='bf16-mixed'` on XLA
    - >-
      Changed `bf16-true` and `16-true` on XLA to convert the module and its inputs, instead of setting an environment
      variable
  pytorch:
    - Added `precision='bf16-mixed'` on XLA
    - >-
      Changed `bf16-true` and `16-true` on XLA to convert the module and its inputs, instead of setting an environment
      variable
behaviour:
  - "`16-mixed` warns and runs as `bf16-mixed`."
  - With `bf16-true` and `16-true`, weights, checkpoints and outputs have that type, as on other accelerators.
docs:
  source-pytorch/accelerators/tpu_intermediate.rst: |
    For mixed precision, pass ``precision="bf16-mixed"``. The weights then stay in 32 bits. TPUs have no float16
    arithmetic, so ``"16-mixed"`` warns and runs as ``"bf16-mixed"``.
edits:
  fabric/plugins/precision/xla.py:
    - _PRECISION_INPUT
    - XLAPrecision.__doc__
    - XLAPrecision.__init__
    - XLAPrecision.convert_module
    - XLAPrecision.tensor_init_context
    - XLAPrecision.module_init_context
    - XLAPrecision.forward_context
    - XLAPrecision.convert_input
    - XLAPrecision.convert_output
    - XLAPrecision.teardown
  pytorch/plugins/precision/xla.py:
    - XLAPrecision.__doc__
    - XLAPrecision.__init__
    - XLAPrecision.convert_module
    - XLAPrecision.tensor_init_context
    - XLAPrecision.module_init_context
    - XLAPrecision.forward_context
    - XLAPrecision.convert_input
    - XLAPrecision.teardown
tests:
  tests_fabric/plugins/precision/test_xla.py: [test_init_module_in_half_precision]
  tests_pytorch/plugins/precision/test_xla.py:
    - test_mixed_precision_trains
    - test_one_trainer_does_not_affect_the_next
    - test_logged_values_accumulate_in_float32
replaces_tests:
  tests_fabric/plugins/precision/test_xla.py: [test_precision_input_validation, test_teardown]
  tests_fabric/plugins/precision/test_xla_integration.py: [test_xla_precision]
  tests_pytorch/plugins/precision/test_xla.py: [test_precision_input_validation, test_teardown]
