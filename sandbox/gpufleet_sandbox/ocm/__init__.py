"""A simulated OCM API and Red Hat SSO, with one ROSA cluster."""
