title: Keep `node_rank` the host's index under Kaggle's and Kubernetes' presets
part_of: launcher
fork_only: true
needs: [supervised-launch]
symptom: Where the TPU is described by environment variables, each process of a host has another `node_rank`.
cause: torch_xla reads the host's index from a variable that it overwrites with the process's when it starts.
change: The launcher notes the index before that.
changelog:
  fabric:
    - Fixed `node_rank` being the process's index on Kaggle and Kubernetes
edits:
  fabric/plugins/environments/xla.py: [XLAEnvironment.node_rank]
tests: [tests_fabric/strategies/launchers/test_xla_start_up.py]
