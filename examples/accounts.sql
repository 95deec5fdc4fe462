-- Sample accounts for PostgreSQL, which the examples in this folder can run on. compose.yaml loads them.
CREATE TABLE Account (
    Id INTEGER PRIMARY KEY, Name TEXT NOT NULL, Type TEXT NOT NULL, County TEXT NOT NULL,
    AnnualRevenue BIGINT, Tier TEXT
);

INSERT INTO Account (Id, Name, Type, County, AnnualRevenue)
SELECT
    n,
    'Account ' || n,
    CASE WHEN n % 4 = 0 THEN 'Prospect' ELSE 'Customer' END,
    (ARRAY['Cork', 'Clare', 'Dublin', 'Galway', 'Kerry'])[1 + n % 5],
    50000000 / (1 + n % 100)
FROM generate_series(1, 10000) AS n;

CREATE INDEX AccountByCounty ON Account (County);
