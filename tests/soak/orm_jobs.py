"""A SQLAlchemy job and a Django job, each of which adds 1 to its own column of every row."""

import json
import os
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.db import models
from sqlalchemy import select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from batchwright import Batchable, Options


def django_database(url):
    if not (parts := urlsplit(url)).scheme:
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url}
    address = {"HOST": parts.hostname, "PORT": parts.port, "USER": parts.username, "NAME": parts.path[1:]}
    return {"ENGINE": "django.db.backends.postgresql", **address}


if not settings.configured:
    urls = json.loads(os.environ["SOAK_DATABASES"])
    databases = {name: django_database(url) for name, url in urls.items()}
    settings.configure(DATABASES={"default": {}, **databases}, INSTALLED_APPS=["tests.soak"])
    django.setup()


class DjangoItem(models.Model):
    id = models.IntegerField(primary_key=True)
    django = models.IntegerField()

    class Meta:
        app_label, db_table = "soak", "item"


class WithDjango(Batchable):
    options = Options(batch_size=20, threads=2)
    database: str

    def start(self, ctx):
        return DjangoItem.objects.using(self.database)

    def execute(self, ctx, items):
        for item in items:
            item.django += 1
            item.save()


class Base(DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "item"
    id: Mapped[int] = mapped_column(primary_key=True)
    sqlalchemy: Mapped[int]


class WithSqlalchemy(Batchable):
    options = Options(batch_size=10, threads=2)
    database: str

    def start(self, ctx):
        return select(Item).execution_options(batchwright_database=self.database)

    def execute(self, ctx, items):
        for item in items:
            item.sqlalchemy += 1
