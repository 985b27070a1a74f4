# OIDC, so there is no key to store. The role trusts this repository, and allows sessions of four hours:
# a login that ends before the destroy does leaves GPUs running.
- uses: aws-actions/configure-aws-credentials@v6
  with:
    role-to-assume: ${{ vars.AWS_ROLE_ARN }}
    aws-region: ${{ vars.AWS_REGION }}
    role-duration-seconds: 14400
