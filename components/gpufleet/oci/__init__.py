"""OCI: the login, and the facts that OKE pools and plain hosts share."""
