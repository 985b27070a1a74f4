"""GPU pools on a ROSA cluster, through the OCM API."""
