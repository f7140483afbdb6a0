"""The PATH and the site's setup, which a job gets before its command runs."""

import re
import shlex

from sites.models import Login, Site
from sites.shells import DEFAULT_PATH, library


def export_path(login: Login, first: str) -> str:
    """Return the batch script's PATH line. It keeps the inherited PATH, which the login's modules need."""
    start = f"export PATH={shlex.quote(first)}:"
    if path := login.site.env.get("PATH"):
        return start + shlex.quote(path)
    # A bash that inherits no PATH makes one up, which may hold the working directory.
    forget = "[[ ${PATH@a} == *x* ]] || PATH=; "
    if login.method == Login.Method.SSH:
        return f'{forget}{start}"${{PATH:+$PATH:}}"{DEFAULT_PATH}'
    # The inherited PATH is the server's here, whose Python must not hide the system's.
    return f'{forget}{start}{DEFAULT_PATH}"${{PATH:+:$PATH}}"'


def setup_script(site: Site) -> str:
    """Return a script that runs the site's setup and then its arguments, or "" if there is no setup."""
    if not (lines := "\n".join(site.setup.splitlines()).strip()):
        return ""
    needs_modules = "yes" if re.search(r"\b(module|ml)\b", lines) else ""
    return (
        f"swif_setup={shlex.quote(lines)} swif_needs_modules={needs_modules}\n{library('sites.logins', 'job_setup.sh')}"
    )
