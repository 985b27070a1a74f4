# A file system that every machine can mount, for checkpoints.
storage: {kind: nfs, source: "nfs.example:/export"}
