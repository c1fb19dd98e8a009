#!/usr/bin/env bash
# Runs one `dre` command on every host of an existing Cloud TPU pod.
#
#   launch/tpu_pod.sh [--dry-run] NAME ZONE --config=terra --workdir=gs://BUCKET/run ...
#
# Copies this checkout's last commit to each host, and installs it there with the Python version in
# .python-version, which uv downloads. Run the same command again to resume.
set -euo pipefail

command_prefix=()
if [[ "${1:-}" == --dry-run ]]; then
  command_prefix=(echo)
  shift
fi
if (($# < 3)) || [[ "$*" != *--workdir=gs://* ]]; then
  echo "usage: $0 [--dry-run] NAME ZONE --config=... --workdir=gs://... (shared by all hosts)" >&2
  exit 2
fi
pod_name=$1
zone=$2
shift 2

temporary_directory=$(mktemp -d)
trap 'rm -r "$temporary_directory"' EXIT
archive=$temporary_directory/dre-jax.tar
"${command_prefix[@]}" git -C "$(dirname "$0")/.." archive --prefix=dre-jax/ --output="$archive" HEAD
"${command_prefix[@]}" gcloud compute tpus tpu-vm scp "$archive" "$pod_name:" --zone="$zone" --worker=all
"${command_prefix[@]}" gcloud compute tpus tpu-vm ssh "$pod_name" --zone="$zone" --worker=all --command="
  tar xf dre-jax.tar && python3 -m venv uv-env && uv-env/bin/pip install --quiet uv &&
  uv-env/bin/uv venv --quiet --seed --allow-existing --directory dre-jax &&
  dre-jax/.venv/bin/pip install --quiet './dre-jax[tpu]' &&
  dre-jax/.venv/bin/dre --distributed $(printf '%q ' "$@")"
