name: Test (TPU)

# There is no pull_request trigger: a self-hosted runner must never run a stranger's code. To test a pull request, a
# maintainer reads it, pushes it to a branch here, and starts this workflow on that branch.
on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency: tpu

jobs:
  test-tpu:
    # Set this repository variable once a runner with the label `tpu` exists. Until then a job would queue for ever.
    if: vars.HAS_TPU_RUNNER == 'true'
    runs-on: [self-hosted, tpu]
    timeout-minutes: 380
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make test-tpu
