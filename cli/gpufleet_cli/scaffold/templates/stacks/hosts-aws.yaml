hosts:
  cloud: aws
  region: us-east-1
  # A private subnet with a route to the internet. This id is an example.
  subnet: subnet-0123456789abcdef0
  <%system%>
pools:
  gpu:
    # `gpufleet catalog --cloud aws` compares the types.
    type: g5.xlarge
    size: 1
    # diskGb: 500
