#!/bin/bash
# One Ray node for each SLURM node, and a driver on the first. From the checkout, in an environment
# that every node sees and that has had `pip install ".[cluster]"`:
#
#   sbatch examples/cluster/slurm.sh /data/scan.h5 /data/results.h5
#
# A job that is requeued, or submitted again after its time ran out, resumes from its checkpoint.
#SBATCH --job-name=tilestream
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=01:00:00
#SBATCH --requeue
set -euo pipefail

private=$(mktemp -d /tmp/ts.XXXXXX)
# Not `ray stop`, which would also end your other jobs on this node.
trap 'kill $(jobs -p) || true; wait; rm -rf "$private"' EXIT

port=$((20000 + SLURM_JOB_ID % 10000))
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_ADDRESS=$SLURMD_NODENAME:$port
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=none
export RAY_free_objects_period_milliseconds=0 # or used tiles stay for up to a second

# Ray would count the whole host, not the allocation.
memory=$((SLURM_MEM_PER_NODE * 1024 * 1024))
node=(
  --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}"
  --memory=$((memory * 6 / 10)) --object-store-memory=$((memory * 3 / 10))
  --min-worker-port=0 --max-worker-port=0
)

# Without this file in its home, a head asks cloud metadata services where it runs.
echo 'max_workers: 0' >"$private/ray_bootstrap_config.yaml"
HOME=$private ray start --head --port=$port --temp-dir="$private" --include-dashboard=false \
  "${node[@]}" &
timeout 300 sh -c 'until ray health-check 2>/dev/null; do sleep 2; done'

if ((workers = SLURM_JOB_NUM_NODES - 1)); then
  srun --nodes=$workers --ntasks=$workers --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    --exclude="$SLURMD_NODENAME" --no-kill --kill-on-bad-exit=0 \
    ray start --address="$RAY_ADDRESS" "${node[@]}" &
fi

python examples/cluster/driver.py --nodes="$SLURM_JOB_NUM_NODES" "$@"
