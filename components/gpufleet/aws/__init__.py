"""AWS: the login, what an account holds, and the EC2 quota arithmetic. ROSA and plain hosts share it."""
