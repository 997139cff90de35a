"""The page in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="Neither Chromium nor Chrome is on the PATH")
expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=BROWSER).new_page(), []
        page.on("pageerror", faults.append)
        page.on(
            "request",
            lambda request: "127.0.0.1" in request.url or request.url.startswith("data:") or faults.append(request.url),
        )
        yield page
        assert faults == []


def test_a_user_is_looked_up_with_a_token_and_all_names_stay_text(page, serving, shop_run):
    user = "<script>document.title='run'</script>"
    expected = shop_run.recommend(user)
    with serving(shop_run.path, KGZOO_TOKEN="secret") as address:
        page.goto(address)
        page.get_by_label("User").fill("c1")
        page.get_by_role("button").click()
        expect(page.get_by_role("status")).to_contain_text("needs its token")
        page.get_by_label("Token").fill("secret")
        page.get_by_label("User").fill("<scr")
        expect(page.locator("#subjects option")).to_have_count(1)
        page.get_by_role("button").click()
        expect(page.get_by_role("status")).to_contain_text("Unknown user '<scr'")
        page.get_by_label("User").fill(user)
        page.get_by_role("button").click()
        expect(page.locator(".name")).to_have_text(expected["name"].tolist())
        expect(page.locator(".reasons li").first).to_contain_text(
            shop_run.explain(user, expected["item"][0])["reason"][0]
        )
        expect(page.locator("img")).to_have_count(3)
        expect(page.locator("img").first).to_have_js_property("naturalHeight", 202)
        assert page.title() == "kgzoo"


def test_an_entity_gets_its_answers_and_their_paths(page, serving, graph_run):
    with serving(graph_run.path) as address:
        page.goto(address)
        page.get_by_label("Entity").fill("elder3")
        page.get_by_role("button").click()
        expect(page.locator(".name")).to_have_text(graph_run.similar(entity="elder3")["entity"].tolist())
        page.get_by_label("Relation").fill("grandchild_of")
        page.get_by_label("Find").select_option("head")
        page.get_by_role("button").click()
        expect(page.locator(".name")).to_have_text(graph_run.predict(None, "grandchild_of", "elder3")["head"].tolist())
        expect(page.locator(".reasons li").first).to_contain_text("elder3")
        expect(page.locator("img").first).to_be_visible()
