name: Test on stock Lightning (emulated)

# Too long to run on each push
on:
  schedule:
    - cron: "43 5 * * 3"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-stock:
    name: Does each regression test fail without the fixes, for its own reason?
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make test-stock ALL=1
