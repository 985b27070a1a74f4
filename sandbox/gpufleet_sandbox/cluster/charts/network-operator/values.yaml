nfd: {enabled: true, deployNodeFeatureRules: true}
operator: {repository: nvcr.io/nvidia/cloud-native}
