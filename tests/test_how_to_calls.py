"""The how-to pages about other services are run as they are written, with real SDKs and local stand-ins."""

import gzip
import json
import runpy
import threading
from collections import Counter
from contextlib import closing
from urllib.parse import parse_qs

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from standardwebhooks.webhooks import WebhookVerificationError

from batchwright.testing import run
from tests.support.databases import Database
from tests.support.programs import free_port
from tests.test_docs import BLOCK, DOCS, block_with, blocks, type_in

JSON = {"Content-Type": "application/json"}
AT_ONCE = JSON | {"Retry-After": "0"}
REFUSAL = json.dumps({"error": {"message": "No.", "type": "invalid_request_error"}})

FAILING_JOB = """
from batchwright import Batchable

class Check(Batchable):
    def start(self, ctx):
        return range(10)

    def execute(self, ctx, records):
        for record in records:
            secret = "-".join(["local", "value"])
            if record in (2, 3):
                raise ValueError("bad record")
            if record == 7:
                ctx.fail(record, "odd record")
"""


def save(page, folder, changes=()):
    """Save the page's files, with each change made exactly once."""
    text = (DOCS / "how-to" / page).read_text()
    for old, new in dict(changes).items():
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    for _, title, code in BLOCK.findall(text):
        if title:
            (folder / title).write_text(code)


def commands(page):
    return blocks(f"how-to/{page}", "sh")


def table(path, definition, rows):
    path.touch()
    db = Database(path)
    db.execute(f"CREATE TABLE {definition}", f"INSERT INTO {definition.split()[0]} VALUES {', '.join(rows)}")
    return db


def shown(line, folder, code=0):
    done = type_in(line, folder)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def test_refunds_outlast_passing_errors_and_are_not_made_again_by_a_retry(web, tmp_path):
    def payment_of(call):
        return parse_qs(call.body.decode())["payment_intent"][0]

    def answer(call):
        if status := troubles.pop(payment := payment_of(call), None):
            return status, REFUSAL, AT_ONCE
        return 200, json.dumps({"id": f"re_{payment}", "object": "refund"}), JSON

    troubles, web.answer = {"pi_1": 429, "pi_2": 502}, answer
    rows = [f"({n}, 'pi_{n}', 'cancelled', NULL)" for n in range(1, 6)]
    db = table(tmp_path / "shop.sqlite", "orders (id INTEGER PRIMARY KEY, payment, status, refund)", rows)
    db.execute("CREATE TRIGGER closed BEFORE UPDATE ON orders WHEN old.id = 3 BEGIN SELECT raise(ABORT, 'no'); END")
    save("never-pay-twice.md", tmp_path, {'_KEY"], ': f'_KEY"], base_addresses={{"api": "{web.url}"}}, '})
    # The SDK keeps a file in the user's configuration folder.
    environment = f"export STRIPE_API_KEY=sk_test_1 XDG_CONFIG_HOME={tmp_path}; "

    assert "4 succeeded, 1 failed" in shown(environment + commands("never-pay-twice.md")[0], tmp_path, 1)
    db.execute("DROP TRIGGER closed")
    shown(environment + "batchwright retry 1", tmp_path)

    assert db.execute("SELECT refund FROM orders ORDER BY id") == [(f"re_pi_{n}",) for n in range(1, 6)]
    assert Counter(map(payment_of, web.calls)) == {"pi_1": 2, "pi_2": 2, "pi_3": 1, "pi_4": 1, "pi_5": 1}
    assert len({call.headers["Idempotency-Key"] for call in web.calls}) == 5


class Model:
    """A stand-in for OpenAI's API. A ticket whose body is a status gets that answer first."""

    def __init__(self):
        self.asked, self.is_over = Counter(), threading.Event()

    def __call__(self, call):
        body = json.loads(call.body)["messages"][0]["content"].split()[-1]
        self.asked[body] += 1
        if body == "slow":
            self.is_over.wait(30)
        if body.isdigit() and self.asked[body] == 1:
            return int(body), REFUSAL, AT_ONCE if body == "429" else JSON
        return 200, json.dumps({"choices": [{"message": {"content": f"about {body}"}}]}), JSON

    def close(self):
        self.is_over.set()


@pytest.fixture
def model(web, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    monkeypatch.setenv("OPENAI_BASE_URL", web.url)
    with closing(Model()) as web.answer:
        yield web.answer


def tickets(folder, *bodies):
    rows = [f"({n}, '{body}', NULL)" for n, body in enumerate(bodies, 1)]
    return table(folder / "support.sqlite", "ticket (id INTEGER PRIMARY KEY, body, summary)", rows)


def summarise(folder, changes=(), **options):
    save("give-an-sdk-ctx-http.md", folder, changes)
    job = runpy.run_path(folder / "summaries.py", run_name="summaries")["Summarise"]
    return run(job(model="small"), db=folder / "support.sqlite", **options)


def test_an_sdk_on_our_client_tries_later(web, model, tmp_path):
    db = tickets(tmp_path, "fine", "429", "500", "good")
    save("give-an-sdk-ctx-http.md", tmp_path)
    shown(f"OPENAI_API_KEY=key OPENAI_BASE_URL={web.url} " + commands("give-an-sdk-ctx-http.md")[0], tmp_path)
    assert model.asked == {"fine": 1, "429": 2, "500": 2, "good": 1}
    assert db.execute("SELECT count(*) FROM ticket WHERE summary = 'about ' || body") == [(4,)]


def test_an_sdk_on_our_client_fails_for_a_refusal_or_a_time_out(model, tmp_path):
    tickets(tmp_path, "400", "slow")
    ran = summarise(tmp_path, {"timeout=60": "timeout=0.5"})
    assert {group.error_type for group in ran.errors} == {"BadRequestError", "APITimeoutError"}
    assert model.asked == {"400": 1, "slow": 1}


def test_an_sdk_that_wraps_a_connection_error_waits_out_the_outage(model, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{free_port()}")
    tickets(tmp_path, "fine")
    job = summarise(tmp_path, settings={"outage_pause_s": 5}).job
    assert (job.status, job.failed, job.pending) == ("Paused", 0, 1)


def test_closing_an_sdk_leaves_our_client_open(model, tmp_path):
    tickets(tmp_path, "a", "b", "c")
    update = '        ctx.db.update("ticket"'
    assert summarise(tmp_path, {update: f"        client.close()\n{update}"}).job.succeeded == 3
    assert model.asked == {"a": 1, "b": 1, "c": 1}


def test_an_async_sdk_takes_our_async_client(model, tmp_path):
    tickets(tmp_path, "a", "429", "c")
    changes = {
        "import OpenAI": "import AsyncOpenAI",
        "OpenAI(http_client=ctx.http": "AsyncOpenAI(http_client=ctx.async_http",
        "def process": "async def process",
        "def summarise": "async def summarise",
        "return client.": "return (await client.",
        "messages=messages)": "messages=messages))",
        'ctx.once("summary", summarise)': 'await ctx.async_once("summary", summarise)\n        await client.close()',
    }
    assert summarise(tmp_path, changes).job.succeeded == 3
    assert model.asked == {"a": 1, "429": 2, "c": 1}


def test_a_budget_pauses_the_job_and_the_chat_channel_is_told(web, tmp_path):
    def sent_to(path):
        return [call for call in web.calls if call.path.startswith(path)]

    web.answer = lambda call: (200, '{"lat": 52.3, "lon": -9.7}')
    rows = [f"({n}, '{n} Main Street', NULL, NULL)" for n in range(130)]
    db = table(tmp_path / "shops.sqlite", "shop (id INTEGER PRIMARY KEY, address, lat, lon)", rows)
    save("set-a-budget.md", tmp_path, {"https://api.example.com": web.url})
    secret = "whsec_" + "A" * 44
    changes = {"https://hooks.example.com": web.url, "\non = ": f'\nsecret = "{secret}"\non = '}
    save("post-to-a-chat-channel.md", tmp_path, changes)
    first, rest = commands("set-a-budget.md")

    shown(first, tmp_path, 1)
    assert len(sent_to("/geocode")) == 100
    assert db.execute("SELECT count(lat) FROM shop") == [(100,)]
    shown(f"set -e\n{rest}", tmp_path)
    assert len(sent_to("/geocode")) == 130
    assert db.execute("SELECT count(lat) FROM shop") == [(130,)]

    exec(block_with("verify", "how-to/post-to-a-chat-channel.md", "python"), receiver := {})
    [call] = sent_to("/services")  # The page's settings leave out an end in Success.
    message = receiver["receive"](secret, call.body, call.headers)
    assert (message["type"], message["data"]["stop_reason"], message["data"]["pending"]) == ("job.paused", "Budget", 30)
    with pytest.raises(WebhookVerificationError):
        receiver["receive"](secret, call.body + b" ", call.headers)


def test_the_chat_channel_gets_the_body_that_the_page_shows(web, tmp_path):
    (tmp_path / "jobs.py").write_text(
        "from batchwright import RequestJob\n"
        "class Reprice(RequestJob):\n"
        "    def start(self, ctx): return range(1000)\n"
        "    def process(self, ctx, request): 1 / (request.input % 500)\n"
    )
    save("post-to-a-chat-channel.md", tmp_path, {"https://hooks.example.com": web.url})
    shown("batchwright run jobs.py", tmp_path, 1)
    [body] = [json.loads(call.body) for call in web.calls]
    example = block_with("job.ended", "how-to/post-to-a-chat-channel.md", "json").replace("JOB-000007", "JOB-000001")
    assert body == json.loads(example) | {"timestamp": body["timestamp"]}


def test_sentry_gets_one_event_for_each_cause_and_no_local_values(web, tmp_path):
    (tmp_path / "jobs.py").write_text(FAILING_JOB)
    save("report-to-sentry.md", tmp_path)
    line = f"SENTRY_DSN=http://key@127.0.0.1:{web.server_port}/1 batchwright run jobs.py --batch-size 1 --slots 1"
    shown(line, tmp_path, 1)

    envelopes = [gzip.decompress(call.body) for call in web.calls]
    raised, failed = [json.loads(envelope.splitlines()[2]) for envelope in envelopes]
    assert raised["exception"]["values"][0]["value"] == "bad record"
    assert (failed["message"], failed["extra"]["requests"]) == ("RecordFailed: odd record", [8])
    assert raised["tags"] == failed["tags"] == {"job": "Check", "job_id": "JOB-000001", "phase": "execute"}
    assert b"local-value" not in b"".join(envelopes)


def test_the_collector_gets_the_spans_of_every_worker(web, tmp_path):
    (tmp_path / "jobs.py").write_text(FAILING_JOB)
    save("trace-with-opentelemetry.md", tmp_path)
    web.answer = lambda call: (200, "")
    shown(f"OTEL_EXPORTER_OTLP_ENDPOINT={web.url} batchwright run jobs.py --batch-size 1 --threads 2", tmp_path, 1)

    exports = [ExportTraceServiceRequest.FromString(call.body) for call in web.calls]
    spans = [span for export in exports for span in export.resource_spans[0].scope_spans[0].spans]
    assert Counter(span.name for span in spans) == {"Check chunk": 8, "Check": 1}
    [job] = [span for span in spans if span.name == "Check"]
    assert job.status.message == "Errors"
    assert all(job.start_time_unix_nano <= span.end_time_unix_nano <= job.end_time_unix_nano for span in spans)
