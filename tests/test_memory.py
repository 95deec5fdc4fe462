def test_memory_does_not_grow_with_the_job(process, db, tmp_path):
    peaks = []
    for rows in (20_000, 300_000):
        db.execute("DROP TABLE IF EXISTS item")
        service = process(db=db.with_items(rows), folder=tmp_path / str(rows))
        assert service.run("Append", batch_size=2_000).succeeded == rows
        peaks.append(service.peak_memory_mb())
    for small, large in zip(*peaks, strict=True):
        assert large < 1.5 * small
