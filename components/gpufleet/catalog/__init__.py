"""Dated data on GPUs, prices, versions and what fits what."""
