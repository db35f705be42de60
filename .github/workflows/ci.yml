name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - run: scripts/lint
      - run: cargo test --locked --package drainward-decision -- --include-ignored
      - name: Allow the lab's user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # Those with a kubelet need root.
      - run: scripts/test -- --skip on_a_kubelet
