#!/bin/bash
# Run by gpufleet-fedml.service. fedml takes its key on the command line alone, and may print it.
set -euo pipefail

key=$(cat "$CREDENTIALS_DIRECTORY/key")
mapfile -t options </etc/gpufleet/fedml-options

# The filter stays behind with the daemon, which keeps the login's output open.
fedml login "$key" "${options[@]}" -n "$(hostname)" > >(
  while IFS= read -r line; do printf '%s\n' "${line//"$key"/[key]}"; done
) 2>&1
