name: "<%name%>"
description: GPU pools, by gpufleet.
runtime:
  name: python
  options:
    virtualenv: .venv
stackConfigDir: stacks
