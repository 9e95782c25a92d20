title: Share the `DataLoader` patches between the two ranks of a process on TPU v2 and v3
symptom: >-
  Now and then a job fails with "type object 'BatchSampler' has no attribute '__old__setattr__'". Otherwise `DataLoader`
  stays patched, with one more wrapper each time that two ranks ask for their loaders at once.
cause: Each thread patches and restores the same classes, and keeps their old methods under the same names.
change: The first thread to need the patches applies them, and the last removes them.
changelog:
  fabric:
    - Fixed two ranks racing to patch `DataLoader` on TPU v2 and v3
edits:
  fabric/utilities/data.py: [_replace_dunder_methods]
tests:
  tests_fabric/utilities/test_xla_loader_patches.py:
    - test_ranks_share_the_loader_patches
    - test_threads_share_the_loader_patches
  tests_pytorch/trainer/test_xla_loader_patches.py: [test_overlapping_hooks_restore_the_loader_classes]
