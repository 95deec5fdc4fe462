"""A browser tab on the dashboard, with the steps that the tests take in it."""

from playwright.sync_api import expect

from tests.support.services import TOKEN


class Tab:
    def __init__(self, page, url):
        self.page, self.url = page, url
        self.dialog = page.get_by_role("dialog")
        self.status = page.locator("main [data-key=title] .badge").first
        self.freshness = page.locator(".freshness")
        self.commands = []  # These are the calls that the page has made, other than reads.
        page.on("request", lambda request: request.method == "GET" or self.commands.append(request))

    def open(self, fragment=""):
        self.page.goto(f"{self.url}/#/{fragment}")
        return self

    def sign_in(self, token=TOKEN):
        self.field("Token").fill(token)
        self.page.keyboard.press("Enter")
        expect(self.button("Sign out")).to_be_visible()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def field(self, label):
        return self.page.get_by_label(label, exact=True).and_(self.page.locator("input, select, textarea"))

    def text(self, text):
        return self.page.get_by_text(text)

    def card(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def rows(self, card):
        return self.card(card).locator("tbody tr")

    def column(self, card, number):
        return self.rows(card).locator(f"td:nth-child({number})")

    def fact(self, card, name):
        return self.card(card).locator(f"dt:text-is('{name}') + dd")

    def press(self, name):
        """Press a button by keyboard. A test is so quick that two clicks on one spot would be a double click."""
        expect(self.button(name)).to_be_enabled()
        self.button(name).press("Enter")

    def fill(self, values):
        for label, value in values.items():
            self.field(label).fill(value)

    def unfold_options(self):
        self.page.locator("summary", has_text="Options").click()

    def double_click(self, button, between):
        """Click twice on one spot, and call `between` after the first click, to wait for what that changes."""
        button.hover()
        self.page.mouse.down()
        self.page.mouse.up()
        between()
        self.page.mouse.down(click_count=2)
        self.page.mouse.up(click_count=2)

    def wait_for_poll(self):
        with self.page.expect_response("**/v1/head"):
            pass

    def sent(self, method, ending):
        """Return the JSON bodies of the commands that the page has sent to a path with this ending."""
        return [each.post_data_json for each in self.commands if each.method == method and each.url.endswith(ending)]
