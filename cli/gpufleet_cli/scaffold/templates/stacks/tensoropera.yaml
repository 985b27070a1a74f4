# Store its credentials first, with `pulumi config set --secret gpufleet:tensoroperaApiKey`, and likewise
# `gpufleet:renderToken`.
system: tensoropera
