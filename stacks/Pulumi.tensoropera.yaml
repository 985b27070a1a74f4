# TensorOpera nodes on EC2, linked to Render. First set the two secrets:
#   pulumi config set --secret gpufleet:tensoroperaApiKey
#   pulumi config set --secret gpufleet:renderToken
config:
  gpufleet:fleet:
    owner: render-ops
    hosts:
      cloud: aws
      region: us-east-1
      subnet: subnet-0123456789abcdef0
      system: tensoropera
      tensoropera: {pricePerGpuHour: 0.5}
    pools:
      render: {type: g5.xlarge, size: 2}
