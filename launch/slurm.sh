#!/usr/bin/env bash
# Submits one `dre` command to Slurm. The environment that has `dre` must be active.
#
#   NODES=2 GPUS=4 launch/slurm.sh [--dry-run] --config=terra --workdir=runs/terra ...
#   TASKS=12 launch/slurm.sh [--dry-run] sweep --config=terra --workdir=runs/terra-sweep ...
#
# A run uses NODES x GPUS GPUs, one process per GPU. A sweep becomes an array of TASKS jobs
# with one GPU each. Two minutes before the TIME limit, SIGTERM triggers a checkpoint; resubmit to
# resume. Slurm's own SBATCH_PARTITION and SBATCH_ACCOUNT variables apply.
set -euo pipefail

command_prefix=()
if [[ "${1:-}" == --dry-run ]]; then
  command_prefix=(echo)
  shift
fi
if (($# == 0)); then
  echo "usage: $0 [--dry-run] [sweep] --config=... --workdir=..." >&2
  exit 2
fi

job_script="#!/bin/bash
srun --kill-on-bad-exit=1 --cpus-per-task=${CPUS:-8} dre $(printf '%q ' "$@")"
if [[ $1 == sweep ]]; then
  resource_flags=(--array="0-$((${TASKS:-4} - 1))" --ntasks=1 --gpus-per-node=1)
else
  resource_flags=(--nodes="${NODES:-1}" --ntasks-per-node="${GPUS:-1}" --gpus-per-node="${GPUS:-1}")
  job_script+=--distributed
fi
"${command_prefix[@]}" sbatch --job-name=dre "${resource_flags[@]}" --cpus-per-task="${CPUS:-8}" \
  --time="${TIME:-4:00:00}" --signal=TERM@120 --requeue <<<"$job_script"
((${#command_prefix[@]} == 0)) || echo "$job_script"
