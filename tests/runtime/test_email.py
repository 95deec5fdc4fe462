import email
import queue
import ssl
from email.policy import default

import pytest
from aiosmtpd.controller import Controller

from tests.support.programs import free_port


class Inbox(queue.Queue):
    def __init__(self):
        super().__init__()
        self.deferred = queue.Queue()  # A recipient is added each time that it is answered with a 4xx.

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody"):
            return "550 No such user"
        if address.startswith("full"):
            self.deferred.put(address)
            return "452 Mailbox full"
        if address.startswith("rude"):
            server.transport.close()
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.put((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=default)))
        return "250 OK"


@pytest.fixture
def mail():
    server = Controller(Inbox(), hostname="127.0.0.1", port=free_port())
    server.settings = {"host": "127.0.0.1", "port": server.port, "from": "jobs@example.com", "security": "none"}
    yield server
    server.stop()


def test_an_email_outlives_a_mail_server_that_is_down_and_a_restart(local, mail):
    service = local(smtp=mail.settings)
    records = [{"to": "a@example.com", "subject": "Never", "then": "fail"}, {"to": "b@example.com", "subject": "Grüße"}]
    id = service.run("Mail", records=records).id
    service.stop()
    mail.start()
    service.start()
    recipients, message = mail.handler.get(timeout=30)
    assert (recipients, message["Subject"], message.get_content().strip()) == (
        ["b@example.com"],
        "Grüße",
        "Hello, wörld.",
    )
    service.restart()
    assert service.event_types(id).count("email.ended") == 1
    assert mail.handler.empty()


def test_a_refused_recipient_is_recorded_and_holds_up_no_other(local, mail):
    mail.start()
    service = local(smtp=mail.settings)
    id = service.run("Mail", records=[{"to": f"{name}@example.com", "subject": "Hi"} for name in ("nobody", "b")]).id
    assert mail.handler.get(timeout=30)[0] == ["b@example.com"]
    assert any("refused nobody@example.com" in line.text for line in service.client.history(id))


def test_a_recipient_that_keeps_getting_a_4xx_holds_up_no_later_email(local, mail):
    mail.start()
    service = local(smtp=mail.settings)
    stuck = service.run("Mail", records=[{"to": "full@example.com", "subject": "Hi"}]).id
    assert [mail.handler.deferred.get(timeout=30) for _ in range(2)] == ["full@example.com"] * 2
    later = service.run("Mail", records=[{"to": "b@example.com", "subject": "Hi"}]).id
    assert mail.handler.get(timeout=30)[0] == ["b@example.com"]
    service.restart()
    assert [service.event_types(id).count("email.ended") for id in (stuck, later)] == [0, 1]


def test_headers_cannot_be_injected(local, mail):
    mail.start()
    records = [
        {"to": "a@example.com", "subject": "Hi\r\nBcc: spy@example.com"},
        {"to": "a@example.com\nBcc: spy@example.com", "subject": "Hi"},
        {"to": "a@example.com, spy@example.com", "subject": "Hi"},
    ]
    assert local(smtp=mail.settings).run("Mail", records=records).failed == 3


def test_an_email_waits_while_the_servers_certificate_is_refused(local, mail, monkeypatch):
    tried = queue.Queue()

    def refuse(self, context):
        tried.put(None)
        raise ssl.SSLCertVerificationError("certificate has expired")

    monkeypatch.setattr("smtplib.SMTP.starttls", refuse)
    mail.start()
    service = local(smtp=mail.settings | {"security": "starttls"})
    service.run("Mail", records=[{"to": "a@example.com", "subject": "Hi"}])
    tried.get(timeout=30)
    service.restart(smtp=mail.settings)
    assert mail.handler.get(timeout=30)[0] == ["a@example.com"]


def test_an_email_that_is_too_large_for_the_server_holds_up_no_other(local, mail):
    mail.SMTP_kwargs["data_size_limit"] = 1_000
    mail.start()
    service = local(smtp=mail.settings)
    service.run(
        "Mail", records=[{"to": "a@example.com", "subject": "Hi " * 500}, {"to": "b@example.com", "subject": "Hi"}]
    )
    assert mail.handler.get(timeout=30)[0] == ["b@example.com"]


def test_an_address_that_the_server_cannot_take_fails_alone_with_a_warning(local, mail):
    mail.SMTP_kwargs["enable_SMTPUTF8"] = False
    mail.start()
    service = local(smtp=mail.settings)
    id = service.run("Mail", records=[{"to": f"{name}@example.com", "subject": "Hi"} for name in ("jörg", "b")]).id
    assert mail.handler.get(timeout=30)[0] == ["b@example.com"]
    assert "SMTPUTF8" in service.http.get(f"/v1/jobs/{id}").json()["warnings"][0]


def test_only_the_recipient_that_got_a_4xx_is_tried_again(local, mail):
    mail.start()
    local(smtp=mail.settings).run("Mail", records=[{"to": ["full@example.com", "b@example.com"], "subject": "Hi"}])
    assert [mail.handler.deferred.get(timeout=30) for _ in range(2)] == ["full@example.com"] * 2
    assert mail.handler.get(timeout=30)[0] == ["b@example.com"]
    assert mail.handler.empty()


def test_an_email_on_which_the_server_hangs_up_holds_up_no_other(local, mail):
    mail.start()
    records = [{"to": f"{name}@example.com", "subject": "Hi"} for name in ("rude", "b")]
    local(smtp=mail.settings).run("Mail", records=records)
    assert mail.handler.get(timeout=10)[0] == ["b@example.com"]


def test_an_email_that_was_taken_is_sent_once_though_the_goodbye_is_refused(local, mail):
    async def refuse(server, session, envelope):
        return "421 Going down"

    mail.handler.handle_QUIT = refuse
    mail.start()
    service = local(smtp=mail.settings)
    id = service.run("Mail", records=[{"to": "a@example.com", "subject": "Hi"}]).id
    service.restart()
    assert (mail.handler.qsize(), service.event_types(id).count("email.ended")) == (1, 1)


def test_an_email_waits_while_the_password_cannot_be_sent(local, mail):
    mail.SMTP_kwargs["auth_require_tls"] = False
    mail.start()
    service = local(smtp=mail.settings | {"username": "jobs", "password": "pässword"})
    service.run("Mail", records=[{"to": "a@example.com", "subject": "Hi"}])
    service.restart(smtp=mail.settings)
    assert mail.handler.get(timeout=10)[0] == ["a@example.com"]
