name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: node:20-bookworm
      options: --init --shm-size 1g
    steps:
      - uses: actions/checkout@v4
        with:
          # A check builds the released commit.
          fetch-depth: 0
      # The checkout belongs to another user than the container's.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # Puts micromamba on PATH, which .ci/run uses to install what Debian lacks.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: bash .ci/run
