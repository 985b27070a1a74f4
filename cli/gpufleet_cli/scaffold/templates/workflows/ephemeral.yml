# Deploys a copy of a stack, runs gpu-test.sh on it, and destroys it. GPUs cost money, so it runs only by hand, or on
# a pull request with the label `gpu-test`, and never for a fork.
#
# Give the repository the `vars` and `secrets` that are named below. PULUMI_BACKEND_URL must outlive the runner, or
# nothing can reap what a killed job leaves: a bucket, or https://api.pulumi.com with PULUMI_ACCESS_TOKEN.
name: gpufleet ephemeral

on:
  workflow_dispatch:
  pull_request:
    types: [labeled, reopened, synchronize]

permissions: {}

jobs:
  test:
    if: >-
      vars.PULUMI_BACKEND_URL != ''
      && (github.event_name == 'workflow_dispatch'
      || (contains(github.event.pull_request.labels.*.name, 'gpu-test')
      && (github.event.action != 'labeled' || github.event.label.name == 'gpu-test')
      && github.event.pull_request.head.repo.full_name == github.repository))
    runs-on: ubuntu-latest
    timeout-minutes: 230 # the stack's life, and then time to destroy it
    concurrency: gpufleet-ephemeral-${{ github.event.pull_request.number || github.run_id }}
    permissions:
      contents: read
      <%oidc%>
    env:
      RUN_ID: ci-${{ github.event.pull_request.number || github.run_id }}
      <%secrets%>
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2
          persist-credentials: false
      - name: Take the policy config from the base branch
        if: github.event_name == 'pull_request'
        run: git show HEAD^1:./policy-config.json > policy-config.json || echo '{}' > policy-config.json
      <%install%>
      - uses: pulumi/actions@v6 # with no command, it only installs Pulumi
      <%logins%>
      - name: Clear what an earlier try left
        run: gpufleet reap --id "$RUN_ID" --yes
      - name: Deploy, test and destroy
        # With `exec`, the signal of a cancelled run reaches gpufleet.
        run: exec gpufleet ephemeral <%stack%> --ttl 2h --id "$RUN_ID" -- sh gpu-test.sh
      - name: Destroy whatever is left
        if: always()
        run: gpufleet reap --id "$RUN_ID" --yes
