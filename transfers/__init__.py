"""Files: their catalog numbers, their copies at sites, and the loop that moves them."""
