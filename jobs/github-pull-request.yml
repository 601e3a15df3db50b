name: Benchmark gate

# For the repository of vLLM or SGLang. Never use pull_request_target: the job runs the pull request's code.
on:
  pull_request:
    types: [opened, synchronize, reopened]

permissions:
  contents: read

concurrency:
  group: kv-gate-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  gate:
    # Only branches of this repository: a fork's would run strangers' code on your GPU machine.
    if: github.event.pull_request.head.repo.full_name == github.repository
    # Edit: labels that match one machine, since the journal and the caches stay in its home folder.
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 135
    steps:
      - uses: actions/checkout@v5
        with:
          repository: OWNER/kv-orchestrator  # edit
          persist-credentials: false
          clean: false  # keeps .venv
      - uses: actions/checkout@v5
        with:
          path: engine
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0  # for the base
          persist-credentials: false
      - name: Measure the head against its base
        env:
          ENGINE: vllm  # edit: or sglang
          TARGET_SHA: ${{ github.event.pull_request.base.sha }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        # The base is where the branch left its target, so that what was merged since does not count.
        run: |
          export PATH="/usr/local/cuda/bin:$PATH"
          base_sha=$(git -C engine merge-base "$TARGET_SHA" HEAD)
          base="$ENGINE@./engine:$base_sha"
          head="$ENGINE@./engine:$(git -C engine rev-parse HEAD)"
          results="output_dir=$HOME/kv-gate"
          code=0
          timeout --foreground --preserve-status --kill-after=3m 2h \
            ./with-env python -m orchestrator +sweep=long_context name=pull_request \
            "backend=[$base,$head]" "backends.$ENGINE.version='$base_sha'" \
            compression=1 'grid.input_len=[1024,8192]' \
            compare.question=regressions timeouts.sweep_s=5400 "$results" || code=$?
          if [ "$code" != 2 ]; then
            ./with-env python -m orchestrator compare "$base" "$head" --format markdown "$results" \
              >>"$GITHUB_STEP_SUMMARY" || true
          fi
          exit "$code"
