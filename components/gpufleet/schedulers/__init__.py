"""Kueue with its teams, and Run:ai."""
