"""Probes of a live cluster. The gates and the doctor are built on them."""
