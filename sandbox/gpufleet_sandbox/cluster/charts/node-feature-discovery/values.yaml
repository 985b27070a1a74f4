image: {repository: registry.k8s.io/nfd/node-feature-discovery}
postDeleteCleanup: true
master: {}
worker: {}
