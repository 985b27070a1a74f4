# Without `system` (htcondor, determined or tensoropera), hosts get the driver, Docker and the container toolkit.
