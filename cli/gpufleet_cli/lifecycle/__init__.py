"""Stacks whose life we run through the Pulumi CLI: ephemeral copies, reaping, and recovery after a kill."""
