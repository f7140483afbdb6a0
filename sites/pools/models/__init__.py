from sites.pools.models.pilot import Pilot, Renter
from sites.pools.models.pool import MOST_NODES, NodeClass, Pool, mebibytes

__all__ = ["MOST_NODES", "NodeClass", "Pilot", "Pool", "Renter", "mebibytes"]
