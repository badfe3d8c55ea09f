name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      # PyPI's torch brings gigabytes of CUDA. The CPU build here has the same version, and wins.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Allow the namespaces that the disk and cluster tests use
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test
