#!/bin/bash
# Edit: the resources, your site's --partition and --account, and the clone's path.
#SBATCH --job-name=kv-nightly
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --output=kv-nightly-%j.log
#SBATCH --export=NONE
#SBATCH --no-requeue
# One night at a time. One that waits too long in the queue is dropped, so nights do not pile up.
#SBATCH --dependency=singleton
#SBATCH --deadline=now+23hours
# B: signals this script alone, and `exec` below makes that the command.
#SBATCH --time=07:00:00
#SBATCH --signal=B:TERM@300
set -euo pipefail

# Secrets, as NAME='value' lines.
if [ -e "$HOME/.kv-nightly.env" ]; then
    set -a
    # shellcheck source=/dev/null
    . "$HOME/.kv-nightly.env"
    set +a
fi
export PATH="/usr/local/cuda/bin:$PATH" # or your site's `module load`

# Where compute nodes have no internet, submit this with prepare-and-submit.sh from a login node. That runs
# `prepare` into the same cache_dir, and passes the versions that it fetched as this script's arguments.
# ray.address=null: an embedded Ray on the GPUs of this allocation, whatever RAY_ADDRESS says.
exec /opt/kv-orchestrator/with-env python -m orchestrator nightly +sweep=long_context \
    timeouts.sweep_s=21600 output_dir="$HOME/kv-nightly" cache_dir="$HOME/.cache/orchestrator" \
    ray.address=null "$@"
