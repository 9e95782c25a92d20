name: Test (emulated)

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: newest, python: "3.12", pin: "" }
          - { name: oldest, python: "3.10", pin: "torch==2.8.* torch-xla==2.8.* lightning==2.6.0 pytorch-lightning==2.6.0" }
    env:
      PIN: ${{ matrix.pin }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      # `lightning-tpu check` keeps a script from the real files in a user namespace
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
