#!/bin/bash
# Brings a host to its settings, step by step, and reports the outcome. Every step can be run again.
# Once the host is ready, later runs only check on it, until it reboots or its settings change.
set -euo pipefail
shopt -s inherit_errexit nullglob
umask 022

HERE=$(dirname "$0")
REVISION=$(cat "$HERE/revision")
# shellcheck source=/dev/null
source "$HERE/settings.env"
# shellcheck source=/dev/null
source /etc/gpufleet/host.env
for part in "$HERE"/parts/*.sh; do
  # shellcheck source=/dev/null
  source "$part"
done

trap finish EXIT

if [[ $(cat /run/gpufleet/ready 2>/dev/null) != "$REVISION" ]]; then
  for name in "${STEPS[@]}"; do
    begin "$name"
    # A retry leaves its failure on show until it has got further.
    grep -qs "^$REVISION/" /run/gpufleet/failures || report working
    "step_${name//-/_}"
  done
fi
for name in "${CHECKS[@]}"; do
  begin "$name"
  "check_${name//-/_}"
done
begin ""
echo "$REVISION" >/run/gpufleet/ready
