import pytest

pytestmark = pytest.mark.slow


def test_memory_does_not_grow_with_the_job(process, db, tmp_path):
    peaks = []
    for rows in (20_000, 300_000):
        db.execute("DROP TABLE IF EXISTS item")
        service = process(db=db.with_items(rows), folder=tmp_path / str(rows))
        assert service.run("Append", batch_size=2_000).succeeded == rows
        peaks.append(service.peak_memory_mb())
    for small, large in zip(*peaks, strict=True):
        assert large < 1.5 * small


@pytest.mark.parametrize("from_query", [False, True])
def test_wide_records_are_prepared_in_bounded_memory(local, postgres, from_query):
    count = 700 if from_query else 300
    service = local(db=postgres.with_items(count), worker_memory_mb=300)
    job = service.run("Wide", {"count": count, "from_query": from_query}, batch_size=20)
    assert (job.outcome, job.succeeded, job.counters["characters"] > 300_000_000) == ("Success", count, True)
