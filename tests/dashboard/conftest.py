from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.tab import Tab
from tests.support.programs import find_program
from tests.support.services import JOBS, TOKEN, Local

_NO_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_CONTEXT = {"timezone_id": "Europe/Oslo", "ignore_https_errors": True, "reduced_motion": "reduce"}
_JOB_FILES = [JOBS, str(Path(__file__).with_name("jobs.py"))]

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    """Yield a browser. Playwright keeps an event loop running in this thread, so it cannot outlast the module."""
    with sync_playwright() as playwright:
        program = find_program("chromium", "chromium-browser")
        yield playwright.chromium.launch(executable_path=program, args=[*_NO_NETWORK, "--disable-gpu"])


@pytest.fixture
def serve(tmp_path):
    """Yield a function that starts a service."""
    started = []

    def start(kind=Local, **settings):
        started.append(kind(tmp_path / f"data-{len(started)}", **{"jobs": _JOB_FILES} | settings))
        return started[-1]

    yield start
    with ThreadPoolExecutor() as other_thread:  # Closing runs an event loop of its own.
        for service in started:
            other_thread.submit(service.close).result()


@pytest.fixture
def service(serve, sqlite):
    return serve(db=sqlite.with_items(3), slots=1)


@pytest.fixture
def visit(browser, serve):
    """Yield a function that signs in and opens a tab. An error in any tab's console fails the test."""
    contexts, errors = [], []

    def note(message):
        # The browser itself logs each call that is refused or unanswered, which the page then deals with.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            errors.append(message.text)

    def open_tab(url, fragment="", *, token=TOKEN, beside=None):
        if not beside:
            contexts.append(browser.new_context(**_CONTEXT))
            contexts[-1].set_default_timeout(20_000)
            contexts[-1].on("console", note)
            contexts[-1].on("weberror", lambda error: errors.append(error.error.stack))
        context = beside.page.context if beside else contexts[-1]
        if token and not beside:
            headers = {"X-Requested-With": "batchwright"}
            assert context.request.post(f"{url}/session", data={"token": token}, headers=headers).ok
        return Tab(context.new_page(), url).open(fragment)

    yield open_tab
    for context in contexts:
        context.close()
    assert errors == []
