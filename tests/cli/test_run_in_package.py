"""A file of jobs is imported under the name that the rest of its project knows it by."""

import subprocess
import sys

import pytest

JOB = """
from batchwright import Queueable
{imports}

class Say(Queueable):
    def execute(self, ctx):
        open("said", "w").write(f"{{__name__}} {{words.__name__}}")
"""
LAYOUTS = {
    "a package": ("shop", True, "from shop import words\nfrom . import words", "shop.batch shop.words"),
    "no __init__": ("shop", False, "from . import words", "shop.batch shop.words"),
    "under src": ("src/shop", True, "from . import words", "shop.batch shop.words"),
    "in a namespace": ("apps/shop", True, "from apps.shop import words", "apps.shop.batch apps.shop.words"),
    "bare names in a package": ("shop", True, "import words", "shop.batch words"),
    "a plain folder": ("words", False, "import words", "batch words"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_is_imported_once_under_its_real_name(tmp_path, layout):
    folder, has_init, imports, names = LAYOUTS[layout]
    (tmp_path / folder).mkdir(parents=True)
    files = {"batch.py": JOB.format(imports=imports), "words.py": "open('imported', 'a').write(__name__ + ' ')"}
    for name, text in (files | ({"__init__.py": ""} if has_init else {})).items():
        (tmp_path / folder / name).write_text(text)
    command = [sys.executable, "-P", "-m", "batchwright", "run", f"{folder}/batch.py:Say"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "said").read_text() == names
    assert set((tmp_path / "imported").read_text().split()) == {names.split()[1]}
