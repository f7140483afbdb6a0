# The commit of each version that was released.
RELEASES = {"0.1.0": "a74fd4a"}
