title: Give each XLA process its own folder in the persistent cache
fork_only: true
after: [supervised-launch, script-ranks]
symptom: With `XLA_PERSISTENT_CACHE_PATH` set, all processes write the same files, and one may load another's.
cause: torch_xla asks for a path for each process, but a Lightning script has no code that runs there early enough.
change: Each process of a job on several cores uses the subfolder `rank_N`, after its first global rank.
behaviour:
  - On several cores, compiled graphs are kept in subfolders of `XLA_PERSISTENT_CACHE_PATH`, so they are compiled once more.
changelog:
  fabric:
    - Changed each XLA process to use its own folder under `XLA_PERSISTENT_CACHE_PATH`
  pytorch:
    - Changed each XLA process to use its own folder under `XLA_PERSISTENT_CACHE_PATH`
edits:
  fabric/accelerators/xla__cache.py: [XLAAccelerator.setup_device]
tests: [tests_fabric/utilities/test_xla_persistent_cache.py]
