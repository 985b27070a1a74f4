name: gpufleet
description: One stack file in, working GPUs out.
runtime:
  name: python
  options:
    virtualenv: .venv
stackConfigDir: stacks
