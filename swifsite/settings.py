"""Django's settings, from the environment. environment.py declares the variables."""

import os
import socket
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured
from django.core.management.utils import get_random_secret_key

from swifsite.environment import address, env, networks, number, one_of, text
from swifsite.home import SECRET_KEY_FILE, swif_home

SWIF_HOME = Path(swif_home())
SQLITE_FILE = SWIF_HOME / "swif.sqlite3"
SWIF_ARCHIVE_DAYS = number("SWIF_ARCHIVE_DAYS", most=100_000)
SWIF_PRUNE_DAYS = number("SWIF_PRUNE_DAYS", most=100_000)
SWIF_SCRIPT_SECONDS = int(number("SWIF_SCRIPT_SECONDS", least=1))
SWIF_SCRIPT_BYTES = int(number("SWIF_SCRIPT_BYTES", least=1))
# Set by `swifsite work` for the cluster that it starts.
SWIF_CLUSTER = env.str("SWIF_CLUSTER", default="swif")
SWIF_CLUSTER_SITES = env.list("SWIF_CLUSTER_SITES", default=[])

try:
    SECRET_KEY, SWIF_HOME_IS_SET_UP = (SWIF_HOME / SECRET_KEY_FILE).read_text().strip(), True
except FileNotFoundError:
    # A command that sets up a server stores it. See setup.make_home.
    SECRET_KEY, SWIF_HOME_IS_SET_UP = get_random_secret_key(), False
except OSError as error:
    raise ImproperlyConfigured(f"SWIF_HOME ({SWIF_HOME}) cannot be used: {error.strerror}") from None

DEBUG = False
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", socket.gethostname(), *env.list("SWIF_ALLOWED_HOSTS", default=[])]
SWIF_PUBLIC_URL = address("SWIF_PUBLIC_URL")
if SWIF_PUBLIC_URL:
    public = urlsplit(SWIF_PUBLIC_URL)
    ALLOWED_HOSTS.append(f"[{public.hostname}]" if "[" in public.netloc else public.hostname)
    CSRF_TRUSTED_ORIGINS = [f"{public.scheme}://{public.netloc}"]

SWIF_METRICS_FROM = networks("SWIF_METRICS_FROM")
SWIF_TRUSTED_PROXIES = networks("SWIF_TRUSTED_PROXIES")
# Not through django-environ, which takes a value that begins with $ for another variable's name.
SWIF_PROXY_SECRET = os.environ.get("SWIF_PROXY_SECRET", "")
if SWIF_PROXY_SECRET and not SWIF_TRUSTED_PROXIES:
    raise ImproperlyConfigured("SWIF_PROXY_SECRET needs SWIF_TRUSTED_PROXIES, the proxy's address")
# ProxyMiddleware removes this header from requests that do not come from the proxy.
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
# MySQL lacks partial indexes, and django-q2 has one on the results that we do not keep.
SILENCED_SYSTEM_CHECKS = ["models.W037"]
if SWIF_TRUSTED_PROXIES and SWIF_PUBLIC_URL.startswith("https://"):
    # These ask for HTTPS on every request, which would end the plain HTTP on loopback. Instead the proxy sends HSTS
    # (W004) and redirects (W008), and ProxyMiddleware marks each cookie that goes through it as secure (W012, W016).
    SILENCED_SYSTEM_CHECKS += ["security.W004", "security.W008", "security.W012", "security.W016"]


def database(url: str) -> dict[str, Any]:
    if url and not url.startswith(("mysql://", "sqlite://")):
        raise ImproperlyConfigured("SWIF_DATABASE_URL must begin with mysql:// or sqlite://")
    config = env.db_url_config(url or "sqlite://")
    if url.startswith("mysql://"):
        # Each EXISTS of ours is a probe of an index. MariaDB would make some a scan of all the inner table's rows.
        session = "SET sql_mode = 'STRICT_TRANS_TABLES' /*M!, optimizer_switch = 'exists_to_in=off' */"
        options = {"charset": "utf8mb4", "init_command": session, "connect_timeout": 10}
    else:
        config["NAME"] = config["NAME"] if url else SQLITE_FILE
        # A deferred transaction that reads and then writes fails at once if another has written, timeout or not.
        pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 100000000"
        # A checkpoint waits for the disk twice. By default, nearly every chunk of a large change would make one.
        pragmas += "; PRAGMA wal_autocheckpoint = 10000"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 60, "init_command": pragmas}
        # One job's passes use more kinds of statement than the default of 128.
        options["cached_statements"] = 300
    return config | {"OPTIONS": options | config.get("OPTIONS", {}), "CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}


DATABASES = {"default": database(text("SWIF_DATABASE_URL"))}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "swifsite",
    "swifsite.accounts",
    "swifsite.control",
    "workflows",
    "workflows.pipelines",
    "workflows.wdl",
    "transfers",
    "transfers.catalog",
    "sites",
    "sites.pools",
    "swifsite.accounts.apps.AdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django.forms",
    "django_filters",
    "django_htmx",
    "django_q",
    "django_tables2",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "rest_framework",
]
MIDDLEWARE = [
    "swifsite.accounts.proxy.ProxyMiddleware",
    "swifsite.middleware.outages.OutageMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "swifsite.middleware.request_limits.SizeMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "swifsite.accounts.certificates.CertificateMiddleware",
    "swifsite.middleware.waiting_requests.WaitingRequestsMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "workflows.web.middleware.PageMiddleware",
]
ROOT_URLCONF = "swifsite.urls"
DATA_UPLOAD_MAX_MEMORY_SIZE = 20 * 10**6
# A WDL run's 500 files, and its inputs.
DATA_UPLOAD_MAX_NUMBER_FILES = 501

# The wheel carries templates/ and static/ inside this package. In a checkout they lie beside it.
PACKAGE = Path(__file__).parent
ASSETS = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
            "builtins": [
                "django.templatetags.static",
                "django_tables2.templatetags.django_tables2",
                "workflows.web.components",
                "workflows.web.tags",
            ],
            "libraries": {"pipelines": "workflows.pipelines.web.tags"},
        },
    }
]
FORM_RENDERER = "django.forms.renderers.TemplatesSetting"
STATIC_URL = "/static/"
# Found without importing plotly, which most commands have no use for.
PLOTLY: Any = find_spec("plotly")
STATICFILES_DIRS = [ASSETS / "static", ("plotly", Path(PLOTLY.origin).with_name("package_data"))]
WHITENOISE_USE_FINDERS = True

AUTH_USER_MODEL = "accounts.User"
SESSION_ENGINE = "swifsite.accounts.sessions"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "overview"
SWIF_NEW_USER_TIER = one_of("SWIF_NEW_USER_TIER", ["viewer", "user", "operator", "none"])
SWIF_CERT_NAME_FROM = text("SWIF_CERT_NAME_FROM")
# CAS's endpoints are joined to this URL, which would lose its last part without the slash.
CAS_SERVER_URL = address("SWIF_CAS_URL") and address("SWIF_CAS_URL") + "/"
CAS_VERSION = int(one_of("SWIF_CAS_VERSION", ["1", "2", "3"]))

SWIF_GLOBUS_CLIENT_ID = os.environ.get("SWIF_GLOBUS_CLIENT_ID", "").strip()
SWIF_GLOBUS_CLIENT_SECRET = os.environ.get("SWIF_GLOBUS_CLIENT_SECRET", "").strip()
if SWIF_GLOBUS_CLIENT_SECRET and not SWIF_GLOBUS_CLIENT_ID:
    raise ImproperlyConfigured("SWIF_GLOBUS_CLIENT_SECRET needs SWIF_GLOBUS_CLIENT_ID")

SWIF_MAIL_DOMAIN = text("SWIF_MAIL_DOMAIN")
DEFAULT_FROM_EMAIL = text("SWIF_EMAIL_FROM") or f"swif@{SWIF_MAIL_DOMAIN}"
EMAIL_TIMEOUT = 10
vars().update(env.email_url_config(text("SWIF_EMAIL_URL")))

TIME_ZONE = "UTC"
USE_I18N = False

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "swifsite.accounts.authentication.TokenAuthentication",
        "rest_framework.authentication.SessionAuthentication",
        "swifsite.accounts.authentication.CertificateAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["workflows.api.serializers.JSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
    "DEFAULT_PAGINATION_CLASS": "workflows.api.filters.Pages",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "workflows.api.errors.handle",
    "TEST_REQUEST_DEFAULT_FORMAT": "json",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Swif",
    "DESCRIPTION": "Send `Authorization: Token TOKEN`. An error is an object with one line under `detail`.",
    "VERSION": "1",
    "SERVE_INCLUDE_SCHEMA": False,
    # The description is public, even to someone whose certificate no account lists.
    "SERVE_AUTHENTICATION": [],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
    "POSTPROCESSING_HOOKS": ["drf_spectacular.hooks.postprocess_schema_enums", "workflows.api.errors.add_errors"],
    "ENUM_NAME_OVERRIDES": {
        "JobState": "workflows.models.JobState",
        "AttemptState": "workflows.models.AttemptState",
    },
}

Q_CLUSTER = {
    "name": "swif",
    "cluster_name": SWIF_CLUSTER,
    "orm": "default",
    "broker_class": "swifsite.control.broker.LoopBroker",
    "workers": int(number("SWIF_WORKERS", least=1, most=1000)),
    # A queue of one means that each pass is chosen just before a worker takes it.
    "queue_limit": 1,
    # Leases decide when a pass runs again, so django-q2 keeps no results and repeats nothing.
    "save_limit": -1,
    "ack_failures": True,
    "timeout": 3600,
    "retry": 7200,
    "recycle": 100_000,
    "max_rss": 500_000,
    "scheduler": False,
    "log_level": "WARNING",
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "{asctime} {levelname} {name}: {message}", "style": "{"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": text("SWIF_LOG_LEVEL")},
    "loggers": {
        "django.request": {"level": "ERROR"},
        # At lower levels the Globus SDK logs parts of tokens.
        "globus_sdk": {"level": "ERROR"},
        # The sender is told of the limit, and should not be able to fill the log with tracebacks.
        **{
            f"django.security.{refusal}": {"level": "CRITICAL"}
            for refusal in ("RequestDataTooBig", "TooManyFieldsSent", "TooManyFilesSent")
        },
    },
}
