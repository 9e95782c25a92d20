name: Test the supported versions (emulated)

# Too long to run on each push
on:
  schedule:
    - cron: "43 5 * * 6"
  pull_request:
    paths: [pyproject.toml, torchtpu/**, src/lightning_tpu/supported.py]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  table:
    name: Read the table
    runs-on: ubuntu-latest
    outputs:
      setups: ${{ steps.table.outputs.setups }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - id: table
        run: echo "setups=$(PYTHONPATH=src python3 -m lightning_tpu.supported)" >> "$GITHUB_OUTPUT"

  test:
    name: ${{ matrix.name }}
    needs: table
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.table.outputs.setups) }}
    env:
      BACKEND: ${{ matrix.backend }}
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
      - run: make demo
      - run: make test
