#!/bin/bash
# For compute nodes without internet. Run it on a login node, as from its crontab.
# Edit: the clone's path, the compute nodes' GPU, and the CUDA version that `nvidia-smi` shows there.
# The clone and cache_dir must be on a filesystem that the compute nodes share.
set -euo pipefail

# Secrets, as NAME='value' lines.
if [ -e "$HOME/.kv-nightly.env" ]; then
    set -a
    # shellcheck source=/dev/null
    . "$HOME/.kv-nightly.env"
    set +a
fi

# It prints one override a line. If it fails, no GPU is asked for.
printed=$(/opt/kv-orchestrator/with-env python -m orchestrator prepare --newest +sweep=long_context \
    assume_gpu=h100 assume_cuda=13.0 cache_dir="$HOME/.cache/orchestrator")
mapfile -t versions < <(printf %s "$printed")
exec sbatch /opt/kv-orchestrator/jobs/slurm/nightly.sbatch "${versions[@]}"
