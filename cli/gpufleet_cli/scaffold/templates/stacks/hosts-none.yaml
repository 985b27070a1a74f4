hosts:
  # Machines that you already own. `gpufleet bootstrap STACK gpu` prints the script that sets one up.
  cloud: none
  <%system%>
pools:
  gpu:
    # Any description will do.
    type: example-workstation
    size: 1
