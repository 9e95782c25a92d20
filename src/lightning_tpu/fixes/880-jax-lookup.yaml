title: Look for JAX once, not for every batch on XLA
fork_only: true
after: [host-metrics]
symptom: Without JAX installed, each batch costs the host failed imports, which slow a small model's step by a twentieth.
cause: torch_xla's loader marks sections for the profiler, and each of those tries to import JAX.
change: Once an XLA device is set up, the first answer is kept.
changelog:
  fabric:
    - Changed XLA's data loading to look for JAX only once
edits:
  fabric/accelerators/xla__jax_lookup.py: [XLAAccelerator.setup_device]
tests: [tests_fabric/utilities/test_xla_jax_lookup.py]
