"""The web application that gunicorn serves."""

import os

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

from swifsite.control.processes import settle_memory

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "swifsite.settings")
application = get_wsgi_application()
# Load the routes before gunicorn forks, so that no first request pays for that.
get_resolver().url_patterns  # noqa: B018
settle_memory()
