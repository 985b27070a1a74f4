#!/bin/sh
# The ephemeral workflow runs this once the stack is up. Put your own tests here: its exit status is the job's.
# GPUFLEET_OUTPUTS names a JSON file of the stack's outputs. On a cluster, KUBECONFIG reaches one namespace,
# GPUFLEET_NAMESPACE.
set -eu
cat "$GPUFLEET_OUTPUTS"
