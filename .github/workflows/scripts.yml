name: Test drawn scripts (emulated)

# Too long to run on each push
on:
  schedule:
    - cron: "43 5 * * 4"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-scripts:
    name: Do 200 scripts give what one device gives? (${{ matrix.backend }}, ${{ matrix.topology }})
    runs-on: ubuntu-latest
    timeout-minutes: 130
    strategy:
      fail-fast: false
      matrix:
        include:
          - { backend: xla, topology: 2x2 }
          - { backend: xla, topology: v5e-8 }
          - { backend: xla, topology: 2x1x2 }
          - { backend: torchtpu, topology: 2x1, pin: torch==2.13.0 }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make test-scripts BACKEND=${{ matrix.backend }} EMULATE=${{ matrix.topology }} PIN=${{ matrix.pin }}
