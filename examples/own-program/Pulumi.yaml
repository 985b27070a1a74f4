name: own-program
description: gpufleet's components in a hand-written Pulumi program.
runtime:
  name: python
  options:
    virtualenv: ../../.venv
