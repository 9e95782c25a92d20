title: Broadcast a decision through shared memory on one XLA host
part_of: one-graph-per-step
fork_only: true
needs: [supervised-launch]
after: [broadcast]
symptom: "`max_time` and `train_time_interval` cost a graph and a blocking read on every step."
cause: Each broadcasts a `bool` through the devices.
change: Where all ranks share a host, a `bool` goes through the launcher's shared memory.
changelog:
  pytorch:
    - Fixed time limits costing an XLA graph on every step
edits:
  pytorch/strategies/xla__supervised.py: [XLAStrategy.broadcast]
tests: [tests_pytorch/trainer/test_xla_graphs.py::test_time_limits_cost_no_graph]
