name: Nightly benchmark

# No pull_request trigger: it would run strangers' code on your GPU machine.
on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: kv-nightly
  cancel-in-progress: false

jobs:
  nightly:
    # Edit: labels that match one machine, since the journal and the caches stay in its home folder.
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 435
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Measure and compare
        env:
          MLFLOW_TRACKING_URI: ${{ secrets.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_TRACKING_TOKEN }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          ORCHESTRATOR_WEBHOOK_URL: ${{ secrets.ORCHESTRATOR_WEBHOOK_URL }}
        # `timeout` comes before timeout-minutes, which would leave the command only seconds to save.
        run: |
          export PATH="/usr/local/cuda/bin:$PATH"
          exec timeout --foreground --preserve-status --kill-after=3m 7h \
            ./with-env python -m orchestrator nightly +sweep=long_context --summary "$GITHUB_STEP_SUMMARY" \
            timeouts.sweep_s=21600 output_dir="$HOME/kv-nightly"
