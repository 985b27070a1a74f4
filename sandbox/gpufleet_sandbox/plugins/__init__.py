"""Stand-ins for Pulumi's provider plugins."""
