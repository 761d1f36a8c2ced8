# Sweeps a pull request and its base on one GPU, and fails on a regression. Copy it to .github/workflows/.
# The runner needs Python 3.11 or later and an NVIDIA driver.
name: GPU performance

on: pull_request

permissions:
  contents: read

concurrency:
  group: gpu-performance-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compare:
    # A self-hosted runner should not run code from forks.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, gpu]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          path: new
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base

      - name: Sweep both commits
        run: |
          # Compiled kernels and cuDNN's plans outlive the job. Times are always measured afresh.
          export CONVBENCH_CACHE="$RUNNER_TOOL_CACHE/convbench"
          for side in base new; do
            python3 -m venv "$side/.venv"
            "$side/.venv/bin/pip" install --quiet "./$side"
            # Status 1 is a finding in the results, which the next step judges.
            "$side/.venv/bin/convbench" sweep "$side/configs/resnet.yaml" -o "$RUNNER_TEMP/$side.csv" || [ $? -eq 1 ]
          done

      - name: Compare
        working-directory: ${{ runner.temp }}
        run: |
          "$GITHUB_WORKSPACE/new/.venv/bin/convbench" compare base.csv new.csv --markdown "$GITHUB_STEP_SUMMARY"

      - name: Keep the results
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: convbench-results
          path: ${{ runner.temp }}/*.csv
