description: Refuses GPU pools that will not work, are unsafe or pass your limits.
version: 0.1.0
runtime:
  name: python
  options:
    virtualenv: ../.venv
