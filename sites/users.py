"""The user model's type, for the packages below swifsite, which may not import it. Queries use `get_user_model`."""

from typing import TYPE_CHECKING

__all__ = ["User"]

if TYPE_CHECKING:
    from swifsite.accounts.models import User
else:
    from django.contrib.auth.base_user import AbstractBaseUser as User
