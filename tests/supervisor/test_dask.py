from contextlib import closing

import pytest

from batchwright import Refusal
from tests.support import hostile, sliding
from tests.support.cluster import Cluster
from tests.support.services import JOBS

pytestmark = pytest.mark.slow

CODE = """
from batchwright import RequestJob
from words import WORD

class Say(RequestJob):
    def process(self, ctx, request):
        assert WORD != "wrong"
        return f"{WORD} from {__file__}"
"""


def test_code_reaches_the_cluster_and_attempts_behave_as_they_do_locally(process, postgres, tmp_path, web):
    (tmp_path / "say.py").write_text(CODE)
    (tmp_path / "words.py").write_text("WORD = 'wrong'")
    with closing(Cluster(tmp_path, 0)) as cluster:
        files = [JOBS, hostile.__file__, sliding.__file__, tmp_path / "say.py"]
        service = process(
            jobs=files, db=postgres.with_items(3), cluster=cluster.address, worker_memory_mb=512, stop_grace_s=0.1
        )
        client = service.client
        id = client.submit("Say", records=[1]).id
        assert "no workers" in service.until(id, "Scheduled").waiting_for.detail
        cluster.add_workers(1)
        assert client.wait(id).failed == 1
        (tmp_path / "words.py").write_text("WORD = 'mended'")
        client.wait(client.retry(id).id)
        assert client.request(id, 1).message.startswith(f"mended from {tmp_path}/dask/")

        job = service.run("Hostile", records=["memory", None, "segfault"], batch_size=1)
        assert [request.error_type for request in client.requests(job.id)] == ["MemoryError", None, "WorkerCrashed"]
        assert postgres.names() == {"item": 2, "item!": 1}
        looping = client.submit("Hostile", records=["loop"]).id
        service.until(looping, lambda job: job.running)
        assert client.wait(client.abort(looping).id).pending == 1
        assert service.run("Typed", {"count": 300_000}).succeeded == 300_000

        options = {"threads": 2, "concurrency": 5, "batch_size": 10, "budget": {"calls": 70}}
        paying = client.submit("Pay", {"url": web.url, "remembers": True}, records=[0] * 200, **options).id
        assert (service.until(paying, "Paused").succeeded, len(web.calls)) == (70, 70)


def test_a_worker_with_other_code_is_refused_by_its_fingerprint(process, tmp_path):
    (tmp_path / "varies.py").write_text(
        "import os\nfrom tests.support.jobs import Wait\nif os.environ.get('ELSEWHERE'): import no_such_package"
    )
    with closing(Cluster(tmp_path, 0)) as cluster:
        cluster.add_workers(1, ELSEWHERE="1")
        service = process(jobs=[tmp_path / "varies.py"], cluster=cluster.address)
        job = service.until(service.client.submit("Wait").id, "Scheduled")
        assert (job.fingerprint in job.waiting_for.detail, "no_such_package" in job.waiting_for.detail) == (True, True)


def test_a_sqlite_database_is_refused(local, sqlite):
    with pytest.raises(Refusal, match="cannot share"):
        local(db=sqlite, cluster="tcp://127.0.0.1:1")
