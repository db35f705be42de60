name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: scripts/release check "$GITHUB_REF_NAME"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Take the glibc whose source the archive still has
        run: sudo apt-get update && sudo apt-get install --yes libc6-dev
      - run: scripts/release build target/files
      - run: scripts/release sources target/files
      - uses: actions/upload-artifact@v7
        with:
          name: build-${{ matrix.runner }}
          path: target/files
          if-no-files-found: error

  assemble:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          pattern: build-*
          path: target/builds
      # Both builds have a file of one name, which merge-multiple would write at the same time.
      - run: mkdir target/files && for build in target/builds/*; do cp "$build"/* target/files; done
      - run: scripts/release assemble target/files
      - uses: actions/upload-artifact@v7
        with:
          name: release
          path: target/files
          if-no-files-found: error

  # A job of its own, so that no crate's code runs with the right to sign or push.
  publish:
    needs: assemble
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: release
          path: target/files
      - run: scripts/release seal target/files
      - run: docker login "${IMAGE_REPOSITORY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      - run: scripts/release push target/files
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes target/files/*
        env:
          GH_TOKEN: ${{ github.token }}
