- uses: actions/setup-python@v6
  with:
    python-version: "3.11"
- name: Install gpufleet
  run: |
    python -m venv .venv
    .venv/bin/pip install --quiet --requirement requirements.txt
    echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
