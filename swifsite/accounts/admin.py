from django.contrib import admin
from django.contrib.auth.admin import UserAdmin

from sites.admin import ReadOnly
from swifsite.accounts.models import Token, User

admin.site.register(User, UserAdmin)


@admin.register(Token)
class TokenAdmin(ReadOnly):
    list_display = ["user", "name", "created_at"]
