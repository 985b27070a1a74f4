# Destroys ephemeral stacks whose time is up, and fails if a tagged pool belongs to no stack.
# It takes the same `vars` and `secrets` as gpufleet-ephemeral.yml, and waits for PULUMI_BACKEND_URL to be set.
# GitHub turns a public repository's schedules off after 60 days without activity.
name: gpufleet reap

on:
  workflow_dispatch:
  schedule:
    - cron: "23 * * * *"

permissions: {}

concurrency: gpufleet-reap

jobs:
  reap:
    if: vars.PULUMI_BACKEND_URL != ''
    runs-on: ubuntu-latest
    timeout-minutes: 180
    permissions:
      contents: read
      <%oidc%>
    env:
      <%secrets%>
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      <%install%>
      - uses: pulumi/actions@v6 # with no command, it only installs Pulumi
      <%logins%>
      - name: Reap
        run: gpufleet reap --yes
