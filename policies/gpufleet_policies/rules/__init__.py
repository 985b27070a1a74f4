"""The rules, by group. `registry` lists them."""
