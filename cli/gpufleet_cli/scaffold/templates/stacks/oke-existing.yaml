cluster: ocid1.cluster.oc1.iad.example
workerSubnet: ocid1.subnet.oc1.iad.example-workers
# Leave this out on a flannel cluster.
podSubnet: ocid1.subnet.oc1.iad.example-pods
