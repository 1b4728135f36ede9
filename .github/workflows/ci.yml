name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    env:
      CCACHE_DIR: /home/runner/.cache/ccache
      CCACHE_MAXSIZE: 1G
      # Each run installs the compiler anew, so its file's time says nothing.
      CCACHE_COMPILERCHECK: content
      PIP_NO_CACHE_DIR: "1"
    steps:
      # A runner is promised only 14 GB. The toolchain takes 9, before its downloads and the builds.
      - name: Free disk space
        run: |
          sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /opt/hostedtoolcache/CodeQL
          df -h .

      # Ubuntu restricts them by default, and the tests of the chart's commands would be skipped.
      - name: Allow user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # Some tests take the first release from the history.
          persist-credentials: false

      # The toolchain is left out. It would take much of the repository's 10 GB of cache, and a
      # fresh install shows that the pinned lists still work.
      - name: Restore compiled objects and test models
        id: restore
        uses: actions/cache/restore@v5
        with:
          path: &cached |
            ~/.cache/ccache
            ~/.cache/go-build
            ~/.cache/huggingface
          key: ci-${{ hashFiles('environment.yml') }}-${{ github.sha }}
          restore-keys: ci-${{ hashFiles('environment.yml') }}-

      - run: .ci/run

      # Pull requests read main's cache and write none, so that they cannot evict it.
      - name: Save compiled objects and test models
        if: ${{ !cancelled() && github.ref == 'refs/heads/main' && steps.restore.outputs.cache-hit != 'true' }}
        uses: actions/cache/save@v5
        with:
          path: *cached
          key: ${{ steps.restore.outputs.cache-primary-key }}
