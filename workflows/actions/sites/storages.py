"""Add, change and remove named roots at sites: a user's own, and those that everyone shares."""

from collections.abc import Mapping

from django.db import IntegrityError, transaction
from django.db.models import Q, QuerySet

from sites.models import DEFAULT, Login, Site, Storage
from sites.users import User
from workflows.actions.idempotency import ANY_TIME, Once
from workflows.actions.sites import in_use
from workflows.errors import Invalid, NameTaken
from workflows.models import Attempt, Workflow
from workflows.permissions import Right, may, require

SETTINGS = ("root", "quota", "globus_collection", "globus_path")
# This marks the name of a removed storage that history refers to. Users' names cannot hold a blank.
REMOVED = " (removed "


def existing() -> QuerySet[Storage]:
    return Storage.objects.exclude(name__contains=REMOVED).select_related("site", "user")


def of(user: User, owner: User) -> QuerySet[Storage]:
    """Return the owner's own storage, and the shared."""
    require(user, Right.SEE_LOGINS, owner)
    return existing().filter(Q(user=None) | Q(user=owner)).order_by("site__name", "scope", "name")


def may_change(user: User, storage: Storage) -> bool:
    return not _mirrors_site(storage) and may(user, *_right(storage.user))


def add(
    user: User, owner: User | None, site: Site, name: str, settings: Mapping[str, object], once: Once = ANY_TIME
) -> Storage:
    """Add a storage, which is shared if it has no owner. `settings` has keys of SETTINGS."""
    require(user, *_right(owner))
    try:
        return _store(Storage(site=site, user=owner, name=name), settings, once)
    except IntegrityError:
        raise NameTaken(f"{site} already has storage named {name}") from None


def modify(user: User, storage: Storage, settings: Mapping[str, object]) -> Storage:
    """Change the given settings. Staged files and attempts' directories stay where they are."""
    _require_change(user, storage)
    if not settings:
        raise Invalid("say what to change: the root, the quota, or the Globus collection or path")
    return _store(existing().get(id=storage.id), settings)


def check_removal(user: User, storage: Storage) -> None:
    _require_change(user, storage)
    naming = Workflow.objects.filter(storage=storage.name, **({"owner": storage.user} if storage.user else {}))
    if reason := in_use.live_work(storage) or in_use.asked_for(naming, storage.site):
        raise Invalid(f"{storage} is in use: {reason}")


def remove(user: User, storage: Storage) -> None:
    with transaction.atomic():
        check_removal(user, storage)
        row = Storage.objects.filter(id=storage.id)
        if Attempt.objects.filter(storage=storage).exists() or storage.copies.exists():
            row.update(name=f"{storage.name[:70]}{REMOVED}{storage.id})")
        else:
            row.delete()


def _right(owner: User | None) -> tuple[Right, User | None]:
    return (Right.MANAGE_LOGINS, owner) if owner else (Right.CONFIGURE, None)


def _mirrors_site(storage: Storage) -> bool:
    return storage.user_id is None and storage.name == DEFAULT


def _require_change(user: User, storage: Storage) -> None:
    require(user, *_right(storage.user))
    if _mirrors_site(storage):
        raise Invalid(f"{storage} follows the site's own settings; change those")


def _store(storage: Storage, settings: Mapping[str, object], once: Once = ANY_TIME) -> Storage:
    for key in settings.keys() & SETTINGS:
        setattr(storage, key, settings[key])
    with in_use.as_invalid():
        storage.clean_fields()

    def work() -> int:
        storage.save()
        return storage.id

    storage.id = once.do(work)
    logins = Login.objects.filter(site=storage.site, **({"user": storage.user} if storage.user else {}))
    in_use.retry_work(logins.values_list("user_id", flat=True), Login.objects.none())
    return storage
