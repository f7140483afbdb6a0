from sites.models.installation import Installation, Serial
from sites.models.lease import Lease, Priority, Wakeup
from sites.models.limits import QueryBudget, SubmitLimit
from sites.models.login import REMOVED, Login, Storage
from sites.models.loop import GLOBAL_LOOPS, LOGIN_LOOPS, Loop
from sites.models.notes import Message, SiteHold
from sites.models.sample import Sample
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
    "Sample",
    "Serial",
    "Site",
    "SiteHold",
    "Storage",
    "SubmitLimit",
    "Wakeup",
    "slug",
]
