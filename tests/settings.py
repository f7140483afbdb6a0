import atexit
import os
import shutil
import tempfile

from swifsite.home import SECRET_KEY_FILE, write_private
from tests.testbed import database_url

for name in [name for name in os.environ if name.startswith("SWIF_") and not name.startswith("SWIF_TEST_")]:
    del os.environ[name]
os.environ["SWIF_HOME"] = tempfile.mkdtemp(prefix="swif-test-")
atexit.register(shutil.rmtree, os.environ["SWIF_HOME"], ignore_errors=True)
write_private(f"{os.environ['SWIF_HOME']}/{SECRET_KEY_FILE}", "a key for the tests")
if os.environ.get("SWIF_TEST_DATABASE") == "mariadb":
    # It does not exist. conftest.py puts a new database in its place for the tests that need one.
    os.environ["SWIF_DATABASE_URL"] = database_url("app_unused")

from swifsite.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# Spares each test client a search for every static file.
WHITENOISE_AUTOREFRESH = True
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):  # noqa: F405
    # One connection runs every loop's statements here, and by default SQLite would keep only 128 of them compiled.
    DATABASES["default"]["OPTIONS"]["cached_statements"] = 2000  # noqa: F405
