- name: Install the OCI CLI, from which an OKE kubeconfig gets its tokens
  run: pipx install oci-cli
