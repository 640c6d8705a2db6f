"""Headless Chromium. Start it only after `enter_private_network`."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.*"],
        )
        yield browser
        browser.close()


@contextmanager
def signed_in(console):
    """A tab. Fails the test if a page breaks its own policy, or asks another host."""
    origin, faults = f"http://127.0.0.1:{console.port}", []

    def note(line):
        # The browser fetches the icon when it likes, which may be while the daemon reloads.
        url = line.location["url"]
        if "favicon" not in url and not (url.endswith("icon.svg") and "net::ERR_" in line.text):
            faults.append(f"{line.text} {url}")

    with chromium() as browser:
        tab = browser.new_context(viewport=DESKTOP, base_url=origin).new_page()
        tab.on("dialog", faults.append)
        tab.on("console", note)
        tab.on("request", lambda sent: sent.url.startswith(origin) or faults.append(sent.url))
        tab.goto(console.link())
        yield tab
    assert faults == [], faults


def shown(page):
    """The page's text, once it is seen to be inert and to fit a phone."""
    page.wait_for_load_state()
    assert not page.locator("main :is(script, img, iframe, b, a[href*='//'])").count()
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.set_viewport_size(DESKTOP)
    text = page.inner_text("main")
    assert "\u202e" not in text
    return " ".join(text.split())


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()
    return shown(page)
