title: Broadcast a decision through shared memory on one XLA host
part_of: one-graph-per-step
fork_only: true
needs: [broadcast, supervised-launch]
symptom: "`max_time` and `train_time_interval` cost a graph and a blocking read on every step."
cause: Each broadcasts a `bool` through the devices.
change: Where all ranks share a host, a `bool` goes through the launcher's shared memory.
changelog:
  fabric:
    - Fixed the broadcast of a `bool` costing a graph on one XLA host
  pytorch:
    - Fixed time limits costing an XLA graph on every step
edits:
  fabric/strategies/xla__flags.py: [XLAStrategy.broadcast]
  fabric/strategies/xla_fsdp__flags.py: [XLAFSDPStrategy.broadcast]
  pytorch/strategies/xla__supervised.py: [XLAStrategy.broadcast]
tests:
  - tests_fabric/strategies/test_xla_graphs.py::test_decision_costs_no_graph
  - tests_pytorch/trainer/test_xla_graphs.py::test_time_limits_cost_no_graph
