title: Cover TorchTPU's generator in `isolate_rng`
after: [torchtpu-fabric]
backend: torchtpu
symptom: What the sanity check draws on a TPU changes the dropout masks of training.
cause: '`isolate_rng` knows the generators of the host and of CUDA.'
change: Once TorchTPU's runtime runs, its generator is restored too.
changelog:
  fabric:
    - Fixed `isolate_rng` missing TorchTPU's generator
edits:
  fabric/utilities/seed.py: [_collect_rng_states, _set_rng_states]
tests:
  tests_fabric/strategies/test_torchtpu.py: [test_isolate_rng_covers_the_chip]
