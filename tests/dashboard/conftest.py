import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import find_program

_NO_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=30_000)


@pytest.fixture
def page(service):
    """Yield a browser page. An error in its console fails the test, unless the test removes it from `page.errors`."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_program("chromium", "chromium-browser"), args=_NO_NETWORK
        )
        page = browser.new_page()
        page.errors = []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page
        browser.close()
    assert page.errors == []
