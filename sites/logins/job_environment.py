"""What a job is given of its site before its own command runs: the PATH, and the site's setup."""

import re
import shlex

from sites.models import Login, Site
from sites.shells import DEFAULT_PATH, library


def export_path(login: Login, first: str) -> str:
    """A line for the batch script. The PATH that it inherits goes with the modules that the login has loaded."""
    start = f"export PATH={shlex.quote(first)}:"
    if path := login.site.env.get("PATH"):
        return start + shlex.quote(path)
    # A bash that inherits no PATH makes one up, which may hold the working directory.
    forget = "[[ ${PATH@a} == *x* ]] || PATH=; "
    if login.method == Login.Method.SSH:
        return f'{forget}{start}"${{PATH:+$PATH:}}"{DEFAULT_PATH}'
    # Here it is the server's, whose own Python must not take the place of the system's.
    return f'{forget}{start}{DEFAULT_PATH}"${{PATH:+:$PATH}}"'


def setup_script(site: Site) -> str:
    """A script that runs the site's setup and then its own arguments; or nothing, if the site has no setup."""
    if not (lines := "\n".join(site.setup.splitlines()).strip()):
        return ""
    needs_modules = "yes" if re.search(r"\b(module|ml)\b", lines) else ""
    return (
        f"swif_setup={shlex.quote(lines)} swif_needs_modules={needs_modules}\n{library('sites.logins', 'job_setup.sh')}"
    )
