hosts:
  cloud: oci
  region: us-ashburn-1
  compartment: ocid1.compartment.oc1..example
  # A private subnet with a route to the internet.
  subnet: ocid1.subnet.oc1.iad.example
  <%system%>
pools:
  gpu:
    # `gpufleet catalog --cloud oci` compares the shapes.
    type: VM.GPU.A10.1
    size: 1
    zone: AD-1
    # diskGb: 512
