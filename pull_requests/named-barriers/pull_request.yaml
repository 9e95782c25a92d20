title: Report XLA ranks that wait at different barriers
after: [broadcast]
symptom: Ranks that reach different barriers pass them together, and hang or go wrong somewhere later.
cause: torch_xla only logs a barrier's name.
change: A barrier gathers the names, and raises an error that lists them if they differ.
changelog:
  fabric:
    - Fixed XLA ranks passing differently named barriers together
  pytorch:
    - Fixed XLA ranks passing differently named barriers together
behaviour:
  - Ranks that give one `barrier` different names get an error. An unnamed barrier matches any.
edits:
  fabric/strategies/xla.py: [XLAStrategy.barrier]
  fabric/strategies/xla_fsdp.py: [XLAFSDPStrategy.barrier]
  pytorch/strategies/xla.py: [XLAStrategy.barrier]
tests:
  tests_fabric/strategies/test_xla_barrier.py: [test_different_barriers_are_an_error]
