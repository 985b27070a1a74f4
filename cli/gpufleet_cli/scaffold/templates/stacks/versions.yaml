# The set of chart and driver versions. Upgrading gpufleet changes none of them; changing this does.
versions: "<%newest%>"
