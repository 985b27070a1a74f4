#!/bin/bash
# Unbinds this host from TensorOpera. Other users' processes, and Redis's data, are left alone.
set -euo pipefail

systemctl disable --now gpufleet-host.timer # or its next run would bind again
systemctl stop gpufleet-host.service
runuser -u fedml -- env HOME=/var/lib/fedml /var/lib/fedml/env/bin/fedml logout || true
systemctl stop gpufleet-fedml
pkill -KILL -u fedml || true
rm -rf /var/lib/fedml/.fedml /var/lib/gpufleet/{binding,render}.applied /run/gpufleet/ready
echo "Unbound. To bind again: sudo systemctl enable --now gpufleet-host.timer"
