# shellcheck shell=bash
# A machine that its owner set up by hand: reports stay on it, and secrets are files that only root can read.

cloud_put() {
  :
}

cloud_secret() {
  cat "/etc/gpufleet/secrets/$1"
}
