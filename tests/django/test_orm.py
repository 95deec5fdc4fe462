"""The tests in inner/ need Django set up and pytest-django, which would change this process, so they get their own."""

import subprocess
import sys

from tests.support.services import ENVIRONMENT, ROOT


def test_jobs_that_use_the_orm(db, tmp_path):
    inner = ROOT / "tests/django/inner"
    paths = {"PYTHONPATH": f"{ROOT}:{ROOT / 'examples/django_shop'}:{inner}", "SHOP_DATABASE": db.url}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-c", inner / "pytest.ini", inner]
    done = subprocess.run(command, env=ENVIRONMENT | paths, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
