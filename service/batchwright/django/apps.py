"""The app's configuration, which gives it a label other than `django`."""

from django.apps import AppConfig


class BatchwrightConfig(AppConfig):  # type: ignore[misc]
    name, label = "batchwright.django", "batchwright"
