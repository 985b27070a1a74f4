# A cluster with a private API needs a runner inside its network.
- name: Log in to the cluster
  env:
    CONTENT: ${{ secrets.KUBECONFIG }}
  run: |
    umask 077
    mkdir -p ~/.kube
    printf '%s\n' "$CONTENT" > ~/.kube/config
