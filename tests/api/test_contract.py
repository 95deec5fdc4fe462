import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from batchwright.api.app import API
from tests.support.services import ROOT, TOKEN

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"
KNOWN_IDS = """
[dictionaries.jobs]
values = ["JOB-000001", "JOB-000002", "JOB-000003"]
[dictionaries.classes]
values = ["Wait", "Echo"]
[parameters]
"path.id" = { dictionary = "jobs", probability = 0.9 }
"body.job" = { dictionary = "classes", probability = 0.9 }
"query.wait" = 0
"""


@pytest.mark.slow
def test_schemathesis_finds_no_departure_from_the_contract(service, client, tmp_path):
    service.run("Echo", records=["ok", "fail", "skip"])
    client.submit("Echo", start=False)
    client.submit("Wait", scheduled_at="2999-01-01T00:00:00Z")
    (tmp_path / "schemathesis.toml").write_text(KNOWN_IDS)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", "--seed=1"]
    command += [
        f"--header=Authorization: Bearer {TOKEN}",
        f"--checks={CHECKS}",
        "--phases=fuzzing",
        "--max-examples=15",
    ]
    command += ["--exclude-path-regex=stream$|v1/changes$", "--generation-database=none", "--suppress-health-check=all"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_route_is_in_the_contract_and_in_the_manual(service):
    paths, manual = service.http.get("/openapi.json").json()["paths"], (ROOT / "docs/reference/http.md").read_text()
    for route in API:
        assert paths[route.path][route.method.lower()]["summary"]
        assert f"/{route.path.rpartition('/')[2]}`" in manual


def test_metrics(service, client):
    client.wait(client.retry(service.run("Echo", records=["ok", "fail once", "skip"]).id).id)
    families = text_string_to_metric_families(service.http.get("/metrics").text)
    samples = {
        (each.name.removeprefix("batchwright_"), *each.labels.values()): each.value
        for f in families
        for each in f.samples
    }
    assert [samples["requests_total", "Echo", status] for status in ("Succeeded", "Failed", "Skipped")] == [2, 1, 1]
    assert (
        samples["jobs", "Echo", "Completed"],
        samples["chunk_duration_seconds_count", "Echo"],
        samples["slots",],
    ) == (1, 2, 5)
    assert not [key for key in samples if "JOB-" in str(key)]
