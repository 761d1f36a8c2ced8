# Sweeps a pull request and its base on one GPU, and fails on a regression. Copy it to .github/workflows/.
# The runner needs Python 3.14 and an NVIDIA driver.
#
# A pull request can bring a workflow of its own, so only a setting can keep forks off the runner. Put the runner in a
# runner group named convbench-gpu, and limit that group's workflow access to this file on the default branch:
#     OWNER/REPOSITORY/.github/workflows/gpu-ci.yml@refs/heads/main
name: GPU performance

# GitHub takes this file from the default branch. With `pull_request` it would take the pull request's own copy.
on: pull_request_target

permissions:
  contents: read

concurrency:
  group: gpu-performance-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  compare:
    # The job runs the pull request's code, so it is only for branches of this repository. Never remove this guard.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on:
      group: convbench-gpu
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          path: new
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          persist-credentials: false

      - name: Merge the base into the pull request
        working-directory: new
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        # Otherwise, what the base has gained since the branch began would count as a regression.
        run: git -c user.name=convbench -c user.email=convbench@localhost merge --no-edit "$BASE"

      - name: Sweep both commits
        run: |
          # Compiled kernels and cuDNN's plans outlive the job. Times are always measured afresh.
          export CONVBENCH_CACHE="$RUNNER_TOOL_CACHE/convbench"
          for side in base new; do
            python3.14 -m venv "$side/.venv"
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
        uses: actions/upload-artifact@v7
        with:
          name: convbench-results
          path: ${{ runner.temp }}/*.csv
