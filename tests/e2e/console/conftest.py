"""Debian's Chromium, at the width of a desktop and of a phone.

With $TENSORD_SCREENSHOTS set to a folder, the tests leave pictures there, light and dark.
"""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from daemon import PATIENCE_S
from playwright.sync_api import expect, sync_playwright

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True},
}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    expect.set_options(timeout=PATIENCE_S * 1000 / 4)
    with sync_playwright() as driver:
        arguments = ["--use-fake-device-for-media-stream", "--no-proxy-server", "--disable-gpu"]
        running = driver.chromium.launch(executable_path=chromium, args=arguments)
        yield running
        running.close()


class Tab:
    """A page, which must end with no error in the browser's console but those in `expected`."""

    def __init__(self, browser, screen):
        permissions = ["microphone", "clipboard-read", "clipboard-write"]
        self.screen = screen
        self.page = browser.new_page(permissions=permissions, **SCREENS[screen])
        self.errors, self.expected = [], []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", lambda message: self.errors.append(message.text))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.page.close()
        assert [each for each in self.errors if not any(s in each for s in self.expected)] == []

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def row(self, model):
        name = self.page.get_by_text(model, exact=True).and_(self.page.locator(".name"))
        return self.page.locator("#models tr").filter(has=name)

    def tab_to(self, target, within=80, key="Tab"):
        """It must get the focus within so many presses, and show that it has it."""
        handle = target.element_handle()
        for _ in range(within):
            self.page.keyboard.press(key)
            if handle.evaluate("node => node === document.activeElement"):
                assert handle.evaluate("node => getComputedStyle(node).outlineStyle") != "none"
                return
        pytest.fail(f"{key} does not lead to {target}")

    def look(self, name):
        """Nothing may be wider than the screen."""
        width = self.page.evaluate("document.documentElement.scrollWidth")
        assert width <= SCREENS[self.screen]["viewport"]["width"], name
        if folder := os.environ.get("TENSORD_SCREENSHOTS"):
            for scheme in "dark", "light":
                self.page.emulate_media(color_scheme=scheme)
                path = Path(folder, f"{name}-{self.screen}-{scheme}.png")
                self.page.screenshot(path=path, full_page=True)


@pytest.fixture
def visit(browser):
    """Opens a URL in a new tab. Use that in a `with` if it must close before its daemon ends."""
    with ExitStack() as stack:

        def open_tab(url, screen="desktop"):
            tab = Tab(browser, screen)
            stack.push(tab)
            tab.page.goto(url)
            return tab

        yield open_tab


@pytest.fixture(params=SCREENS)
def screen(request):
    return request.param
