import gzip
import json
import subprocess
import sys
from contextlib import closing

import polars as pl

from tests.support.services import ENVIRONMENT

JOB = """
from batchwright import RequestJob

class Check(RequestJob):
    def process(self, ctx, request):
        assert request.input["city"]
        ctx.db.insert("city", [{"name": request.input["city"]}])
"""


def test_standard_input_is_known_again_like_a_file(tmp_path, sqlite):
    def cli(*arguments, piped):
        command = [sys.executable, "-m", "batchwright", *arguments, "--input", "more.parquet", "--input", "-", "--json"]
        return subprocess.run(command, input=piped, cwd=tmp_path, env=ENVIRONMENT, capture_output=True)

    (tmp_path / "jobs.py").write_text(JOB)
    pl.DataFrame({"id": [0], "city": ["Bergen"]}).write_parquet(tmp_path / "more.parquet")
    sqlite.execute("CREATE TABLE city (name TEXT)")
    run = ("run", "jobs.py", "--db", "data.sqlite")
    rows = b"id,city\n1,Oslo\n2,\n"
    first = cli(*run, piped=gzip.compress(rows))
    assert first.returncode == 1, first.stderr
    assert (json.loads(first.stdout)["succeeded"], json.loads(first.stdout)["failed"]) == (2, 1)
    assert b"The same job ran as JOB-000001" in cli(*run, piped=rows).stderr
    assert b"An earlier version" in cli(*run, piped=rows + b"3,Molde\n").stderr
    assert json.loads(cli("submit", "Check", "--no-start", piped=rows).stdout)["requests"] == 3
    with closing(sqlite.connect()) as connection:
        assert connection.execute("SELECT name FROM city ORDER BY name").fetchall() == [("Bergen",), ("Oslo",)]
