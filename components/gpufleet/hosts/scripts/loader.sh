#!/bin/bash
# gpufleet-host: fetches this host's settings and applies them. A timer runs it at boot and then every minute.
# It is all that user data holds, so that new settings reach a running host without replacing it.
set -euo pipefail

exec 9>/run/gpufleet.lock
flock 9

# shellcheck source=/dev/null
source /etc/gpufleet/host.env
# shellcheck source=/dev/null
source /opt/gpufleet/cloud.sh

state=/var/lib/gpufleet
mkdir -p "$state"

if [[ $CLOUD != none ]]; then
  if cloud_prepare && cloud_get "settings/$GROUP.sh" "$state/settings.new"; then
    mv "$state/settings.new" "$state/settings.sh"
  else
    echo "gpufleet: could not fetch settings/$GROUP.sh from the bucket $BUCKET" >&2
  fi
fi

# The last settings serve when the bucket is out of reach. Daemons must not inherit the lock.
[[ -f $state/settings.sh ]]
bash "$state/settings.sh" 9>&-
