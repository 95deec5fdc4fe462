from settings import *  # noqa: F403
from settings import DATABASES, url

DATABASES["memory"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
if not url.scheme:  # Workers have connections of their own only to a file.
    DATABASES["default"]["TEST"] = {"NAME": f"{url.path}.test"}
    DATABASES["default"]["OPTIONS"] = {"init_command": "PRAGMA synchronous = OFF"}
DATABASES["replica"] = DATABASES["default"] | {"TEST": {"MIRROR": "default"}}
