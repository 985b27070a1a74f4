"""A simulated AWS account: moto, plus the quotas, reservations and logins that it lacks."""
