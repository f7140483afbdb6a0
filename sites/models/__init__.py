from sites.models.installation import Installation, Serial
from sites.models.lease import GLOBAL_LOOPS, LOGIN_LOOPS, Lease, Loop, Priority, Wakeup
from sites.models.limits import QueryBudget, SubmitLimit
from sites.models.login import REMOVED, Login, Storage
from sites.models.notes import Message, SiteHold
from sites.models.site import DEFAULT, Site
from sites.models.validators import SCRATCH_VARIABLE, slug

__all__ = [
    "DEFAULT",
    "GLOBAL_LOOPS",
    "LOGIN_LOOPS",
    "REMOVED",
    "SCRATCH_VARIABLE",
    "Installation",
    "Lease",
    "Login",
    "Loop",
    "Message",
    "Priority",
    "QueryBudget",
    "Serial",
    "Site",
    "SiteHold",
    "Storage",
    "SubmitLimit",
    "Wakeup",
    "slug",
]
