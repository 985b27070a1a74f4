controlPlane: {secretKeys: {clientSecret: clientSecret}}
cluster: {}
