"""The web page, in a real browser, against a real server."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.fake import call
from tests.support.needs import REAL_ENVIRONMENT, missing

MARKUP = "<script>window.ran = 1</script><img src=x onerror=window.ran=1>"
REVIEW = f"""digraph Review {{
    start [shape=Mdiamond]; done [shape=Msquare]
    write [prompt="Write a haiku"]
    shout [shape=parallelogram, tool_command="echo '{MARKUP}'"]
    review [shape=hexagon, label="Good? {MARKUP}"]
    start -> write -> shout -> review
    review -> write [label="[R] Revise"]
    review -> done [label="[A] Approve"]
}}"""

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (chromium := shutil.which("chromium", path=REAL_ENVIRONMENT["PATH"])):
        missing("chromium")
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path_factory.mktemp("browser"))}
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, env=environment)


@pytest.fixture
def page(browser):
    """Any exception, breach of the content policy or request to another host fails the test."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def shows_status(page, status):
    expect(page.locator(".heading .badge")).to_have_text(status)


def test_a_run_is_written_started_watched_reviewed_and_forked(project, serve, fake, page):
    project.commit()
    fake.queue(call("write_file", file_path="haiku.txt", content=f"pond\n{MARKUP}\n"), f"Written {MARKUP}")
    server = serve()
    page.goto(server.link)
    page.get_by_role("link", name="New run").click()
    assert server.token not in page.url

    page.get_by_label("Pipeline").fill(REVIEW.replace("review -> done", "review -> doen"))
    expect(page.locator(".diagnostics")).to_contain_text("did you mean done?")
    page.get_by_label("Pipeline").fill(REVIEW)
    expect(page.locator("svg #stage-shout")).to_be_visible()
    page.get_by_label("Budget").fill("5")
    press(page, "Start run")

    shows_status(page, "needs an answer")
    expect(page.locator(".figures")).to_contain_text(re.compile(r"\$0\.00\d\d of \$5\.00"))
    expect(page.locator("#stage-review")).to_have_attribute("data-status", "paused")
    expect(page.locator(".edge.taken")).to_have_count(3)
    expect(page.locator(".feed pre.code")).to_have_text(MARKUP)
    expect(page.locator(".asked")).to_have_text(f"Good? {MARKUP}")

    page.locator("#stage-write").click()
    panel = page.get_by_role("tabpanel")
    expect(panel.locator("details[open]")).to_contain_text("Write a haiku")
    expect(panel.locator(".tool")).to_have_text("write_file")
    page.get_by_role("tab", name="Activity").press("ArrowRight")
    expect(panel.locator("ins")).to_have_text(["+pond", f"+{MARKUP}"])
    assert page.locator("main script, main img").count() == 0
    assert page.evaluate("window.ran") is None

    press(page, "Steer")
    page.get_by_label("Message").fill("Mind the syllables")
    press(page, "Send")
    page.get_by_label("Feedback").fill("add a frog")
    press(page, "Revise")
    page.get_by_role("tab", name="Activity").click()
    expect(panel).to_contain_text("Done.")
    assert all(words in str(fake.requests[-1].prompts) for words in ("add a frog", "Mind the syllables"))
    expect(page.get_by_label("Feedback")).to_have_value("")
    press(page, "Approve")
    shows_status(page, "completed")
    expect(page.locator(".edge.taken")).to_have_count(5)

    press(page, "Fork")
    page.get_by_label("From stage").select_option("review")
    press(page.get_by_role("dialog"), "Fork")
    shows_status(page, "needs an answer")
    expect(panel).to_contain_text("Forked from")


def test_on_a_phone_a_person_signs_in_finds_the_run_that_waits_resumes_it_and_cancels_it(serve, page):
    server = serve("--max-steps", "100")
    body = 'start -> a -> wait -> done; node [shape=parallelogram]; a [command="true"]; wait [command="sleep 60"]'
    server.until(paused := server.submit(body, max_steps=2), "paused")
    server.until(server.submit("start -> done"), "completed")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{server.url}/#token=wrong")
    expect(page.get_by_role("alert")).to_contain_text("did not accept")
    page.get_by_label("Token").fill(server.token)
    page.keyboard.press("Enter")

    expect(page.locator(".runs .badge")).to_have_text(["paused", "completed"])
    page.get_by_role("link", name=paused).click()
    press(page, "Resume")
    page.get_by_label("Most steps").fill("101")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("above this server's cap")
    page.get_by_label("Most steps").fill("100")
    page.keyboard.press("Enter")
    expect(page.locator("#stage-wait")).to_have_attribute("data-status", "running")
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    press(page, "Cancel")
    press(page, "Cancel the run")
    shows_status(page, "cancelled")
    expect(page.locator("#stage-wait")).to_have_attribute("data-status", "cancelled")


def test_a_long_run_too_large_to_draw_is_a_list_and_a_window_on_its_activity(serve, page):
    server = serve("--max-steps", "2000")
    chain = " -> ".join(f"s{number}" for number in range(1000))
    run = server.submit(f"node [shape=diamond]; start -> {chain} -> done", max_steps=2000)
    page.goto(server.link)
    page.goto(f"{server.url}/#/runs/{run}")
    expect(page.locator(".stages [data-status=completed]")).to_have_count(1002)
    expect(page.locator(".milestone")).to_be_in_viewport()
    press(page, "Show earlier")
    expect(page.locator(".feed [data-stage=s860]")).to_be_attached()
    expect(page.locator(".feed li")).to_have_count(200)
    press(page, "↓ Latest")
    expect(page.locator(".milestone")).to_be_in_viewport()
