"""What stops submissions to a site for a while: operators' holds, and the batch system's limits."""
