"""The Django app. List it in INSTALLED_APPS to get `manage.py batchwright`."""
