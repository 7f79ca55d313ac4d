"""Steps that the console's tests share."""

from playwright.sync_api import expect


def go(page, stack, place):
    expect(page.locator("main h1")).to_be_attached()
    page.evaluate("document.querySelector('main').replaceChildren()")
    page.goto(f"{stack.url}/#/{place}")
    expect(page.locator("main h1")).to_be_attached()


def act(page, button, **fields):
    """Fills in a dialog and sends it, by keyboard alone."""
    page.get_by_role("button", name=button).first.press("Enter")
    for label, text in fields.items():
        page.get_by_role("dialog").get_by_label(label).fill(text)
    page.keyboard.press("Enter")
    return page.get_by_role("dialog")
