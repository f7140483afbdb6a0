"""What `swifsite check --deploy` adds to Django's own checks. docs/production.md passes them all."""

from collections.abc import Iterator, Sequence

from django.conf import settings
from django.core import checks
from django.db import connection

from sites.db import encryption
from sites.errors import SiteFault
from sites.models import Login
from swifsite.home import SECRET_KEY_FILE
from transfers.models import GlobusAccount

SHORTEST_SECRET = 20
LEAST_BUFFER_POOL = 10**9
LEAST_PACKET = 64 * 2**20

# A warning's number, its message and its hint.
Finding = tuple[int, str, str]


def of_settings(**kwargs: object) -> list[checks.Warning]:
    return _warnings(_settings())


def of_database(databases: Sequence[str] | None = None, **kwargs: object) -> list[checks.Warning]:
    """Check the database, which Django allows only with `--database default`."""
    return _warnings(_server()) + _warnings(_secret_key()) if databases else []


def _warnings(findings: Iterator[Finding]) -> list[checks.Warning]:
    return [checks.Warning(text, hint, id=f"swif.W{number:03}") for number, text, hint in findings]


def _settings() -> Iterator[Finding]:
    if not settings.SWIF_PUBLIC_URL.startswith("https://"):
        yield 1, "Users are not told to come by HTTPS.", "Set SWIF_PUBLIC_URL to the proxy's https:// address."
    if not settings.SWIF_TRUSTED_PROXIES:
        yield 2, "No proxy is believed, so no request counts as secure.", "Set SWIF_TRUSTED_PROXIES."
    elif len(settings.SWIF_PROXY_SECRET) < SHORTEST_SECRET:
        hint = "Set SWIF_PROXY_SECRET, from `openssl rand -hex 32`."
        yield 3, "The proxy's secret is short, or it has none and so signs nobody in.", hint
    if connection.vendor == "sqlite":
        yield 4, "SQLite serves one host, and has no standby.", "Set SWIF_DATABASE_URL; see `swifsite from-sqlite`."
    if settings.DEFAULT_FROM_EMAIL.endswith("@localhost"):
        yield 5, "Mail from localhost is refused by most servers.", "Set SWIF_MAIL_DOMAIN."
    if (key := settings.SWIF_HOME / SECRET_KEY_FILE).exists() and key.stat().st_mode & 0o077:
        yield 6, "The key that seals users' credentials is open to others.", f"chmod 600 {key}"


def _server() -> Iterator[Finding]:
    if connection.vendor != "mysql":
        return
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT @@read_only, @@innodb_flush_log_at_trx_commit, @@innodb_buffer_pool_size, @@max_allowed_packet"
        )
        read_only, flush, pool, packet = cursor.fetchone()
    if read_only:
        yield 10, "The database is read-only, as a standby is.", "Promote it, or point SWIF_DATABASE_URL elsewhere."
    if flush != 1:
        hint = "Set innodb_flush_log_at_trx_commit = 1."
        yield 11, "A power cut could make the database forget that a job was submitted.", hint
    if pool < LEAST_BUFFER_POOL:
        yield 12, f"The database caches only {pool // 2**20} MiB.", "Raise innodb_buffer_pool_size."
    if packet < LEAST_PACKET:
        yield 13, "The values of a wide WDL scatter may not fit in a statement.", "Set max_allowed_packet = 256M."


def _secret_key() -> Iterator[Finding]:
    tables = connection.introspection.table_names()
    for model, column in ((Login, "sealed_key"), (GlobusAccount, "sealed_tokens")):
        if model._meta.db_table in tables:
            try:
                encryption.unseal(model.objects.exclude(**{column: ""}).values_list(column, flat=True).first() or "")
            except SiteFault:
                yield 14, "SWIF_HOME/secret-key is not the key of this database.", "Copy it from the backup."
                return
