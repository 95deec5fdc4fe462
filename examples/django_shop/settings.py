"""A small shop. It uses SQLite, or the PostgreSQL database that SHOP_DATABASE names as a URL."""

import os
from pathlib import Path
from urllib.parse import urlsplit

BASE_DIR = Path(__file__).parent
INSTALLED_APPS = ["batchwright.django", "shop"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "Europe/Oslo"
DEBUG = True

url = urlsplit(os.environ.get("SHOP_DATABASE", str(BASE_DIR / "shop.sqlite")))
if url.scheme:
    server = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "PASSWORD": url.password}
    DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:], **server}}
else:
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": url.path}}
