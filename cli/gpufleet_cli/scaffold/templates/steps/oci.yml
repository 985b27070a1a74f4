# An API key, as the user token that OCI gives for an OIDC one lasts an hour, and would end before the destroy.
- name: Log in to OCI
  env:
    PRIVATE_KEY: ${{ secrets.OCI_PRIVATE_KEY }}
    FINGERPRINT: ${{ vars.OCI_FINGERPRINT }}
    USER_ID: ${{ vars.OCI_USER }}
    TENANCY: ${{ vars.OCI_TENANCY }}
    REGION: ${{ vars.OCI_REGION }}
  run: |
    umask 077
    mkdir -p ~/.oci
    printf '%s\n' "$PRIVATE_KEY" > ~/.oci/key.pem
    printf '%s\n' '[DEFAULT]' "user=$USER_ID" "tenancy=$TENANCY" "region=$REGION" \
      "fingerprint=$FINGERPRINT" "key_file=$HOME/.oci/key.pem" > ~/.oci/config
