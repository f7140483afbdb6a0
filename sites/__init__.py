"""Where work runs: sites, logins, shells, batch systems, and the leases that the loops hold."""
