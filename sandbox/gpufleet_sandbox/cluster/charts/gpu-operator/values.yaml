nfd: {enabled: true}
operator: {repository: nvcr.io/nvidia, upgradeCRD: true}
daemonsets:
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
driver:
  enabled: true
  repository: nvcr.io/nvidia
  image: driver
  version: 595.91.07
  kernelModuleType: auto
  nvidiaDriverCRD: {enabled: false, deployDefaultCR: true}
  upgradePolicy: {autoUpgrade: true, maxParallelUpgrades: 1}
toolkit: {enabled: true}
devicePlugin: {enabled: true, config: {}}
dcgm: {enabled: false}
dcgmExporter: {enabled: true}
gfd: {enabled: true}
nodeStatusExporter: {enabled: false}
validator: {}
cdi: {enabled: true}
psa: {enabled: false}
mig: {strategy: single}
migManager: {enabled: true, config: {default: all-disabled}}
node-feature-discovery:
  worker:
    tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
    config:
      sources:
        pci: {deviceClassWhitelist: ["02", "03"], deviceLabelFields: [vendor]}
