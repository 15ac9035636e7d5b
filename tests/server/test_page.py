"""Browser tests of the web page, in headless Chromium."""

import base64
import os
import re
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from models import build_model, save_mesh
from shapedex import FILTER_FIELDS, export_mesh, render_thumbnail
from support import open_library, wait_until

XSS_PAYLOAD = "<img src=x onerror=alert(1)>"
CARD_SELECTOR = "li.card"
TIMEOUT_MILLISECONDS = 120_000
expect.set_options(timeout=TIMEOUT_MILLISECONDS)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which(os.environ.get("SHAPEDEX_TEST_CHROMIUM", "chromium"))
    if executable is None and "SHAPEDEX_TEST_CHROMIUM" not in os.environ:
        pytest.skip("chromium is not on the PATH")
    assert executable
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--enable-unsafe-swiftshader"])


@pytest.fixture(scope="module")
def mug_meshes(create_database, migrated_template):
    """26 meshes to index, and one to use as a query."""
    with open_library(create_database(migrated_template)) as library:
        samples = library.classes.sample("mug", 26, seed=7) + library.classes.sample("mug", 1, seed=99)
    return [sample.mesh for sample in samples]


@pytest.fixture(scope="module")
def server_url(create_database, indexed_template, mug_meshes, create_cli, serving, tmp_path_factory):
    database, model_directory = create_database(indexed_template), tmp_path_factory.mktemp("more")
    for index, mesh in enumerate(mug_meshes[:-1]):
        (model_directory / f"m{index}.ply").write_bytes(export_mesh(mesh))
    save_mesh(build_model("rocket", 0).apply_scale(25.4), model_directory / f"{XSS_PAYLOAD}.stl")
    (model_directory / f"broken {XSS_PAYLOAD}.stl").write_bytes(b"")
    with open_library(database, learned=True) as library:
        library.ingest(model_directory)
    with serving(create_cli(SHAPEDEX_DATABASE_URL=database.url, SHAPEDEX_LEARNED="on")) as url:
        yield url


@pytest.fixture
def open_page(browser):
    """A function that opens a URL. A script error, a dialog or a cross-origin request fails the test."""
    context, errors = browser.new_context(), []
    context.set_default_timeout(TIMEOUT_MILLISECONDS)

    def open_url(url):
        page, origin = context.new_page(), "/".join(url.split("/")[:3])
        page.on("pageerror", errors.append)
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith((origin, "blob:")) or errors.append(request.url))
        page.goto(url)
        return page

    yield open_url
    context.close()
    assert errors == []


def dispatch_file_event(page, event_type, file_name, data):
    page.evaluate(
        """([type, name, data]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
            dispatchEvent(type === "drop" ? new DragEvent(type, { dataTransfer: transfer })
                                          : new ClipboardEvent(type, { clipboardData: transfer }));
        }""",
        [event_type, file_name, base64.b64encode(data).decode()],
    )


def wait_for_route(page, held_routes):
    """Return the first intercepted route. Playwright runs route handlers only during one of its calls."""
    return wait_until(lambda: page.evaluate("true") and held_routes)[0]


def test_pagination_and_filters_follow_browser_history(open_page, server_url):
    page = open_page(server_url)
    expect(page.locator(CARD_SELECTOR)).to_have_count(36)
    page.get_by_role("link", name="Next page").click()
    expect(page.locator(CARD_SELECTOR)).to_have_count(15)
    page.get_by_label("Folder").fill("ring")
    page.keyboard.press("Enter")
    expect(page.locator(CARD_SELECTOR)).to_have_count(6)
    page.get_by_label("Format").select_option("step")
    expect(page.get_by_role("link", name="Clear the filters")).to_be_visible()
    page.go_back()
    expect(page.locator(CARD_SELECTOR)).to_have_count(6)
    expect(page.get_by_label("Format")).to_have_value("")
    page.reload()
    expect(page.get_by_label("Folder")).to_have_value("ring")


def test_filter_form_keeps_focus_and_input_while_results_load(open_page, server_url):
    page = open_page(f"{server_url}/?like=1")
    max_size_input, idle_view = page.get_by_label("Max size"), page.locator("main[aria-busy='false']")
    page.get_by_label("Min size").click()
    # Hold the search that Tab starts, so that its response arrives in the middle of typing.
    held_routes = []
    page.route("**/api/search?*", lambda route: held_routes.append(route), times=1)
    with page.expect_request("**/api/search?*"):
        page.keyboard.type("10")
        page.keyboard.press("Tab")
    page.keyboard.type("10")
    wait_for_route(page, held_routes).continue_()
    expect(idle_view).to_be_visible()
    page.keyboard.type("0\n")
    expect(page).to_have_url(f"{server_url}/?like=1&min_size=10&max_size=100")
    expect(idle_view).to_be_visible()
    expect(max_size_input).to_be_focused()

    # The server rejects max_size < min_size.
    max_size_input.fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_be_visible()
    expect(max_size_input).to_be_focused()
    page.get_by_role("link", name="Clear the filters").click()
    expect(page).to_have_url(f"{server_url}/?like=1")
    expect(max_size_input).to_have_value("")


def test_filter_form_is_generated_from_api_without_delaying_results(open_page, server_url):
    page = open_page(server_url)
    filters = page.request.get(f"{server_url}/api/filters").json()["filters"]
    assert [definition["name"] for definition in filters] == [field.name for field in FILTER_FIELDS]
    assert {(definition["name"], definition["type"]) for definition in filters} >= {
        ("folder", "string"),
        ("holes", "integer"),
    }
    # Otherwise the route below could intercept the first page's request.
    expect(page.get_by_label("Folder")).to_be_visible()
    held_routes = []
    page.route("**/api/filters", lambda route: held_routes.append(route))
    # The server would refuse the filter that this test invents.
    page.route("**/api/shapes?*", lambda route: route.continue_(url=re.sub(r"&ribs=\d", "", route.request.url)))
    page.goto(f"{server_url}/?folder=ring&ribs=3")
    expect(page.locator(CARD_SELECTOR)).to_have_count(6)

    new_filter = {"name": "ribs", "type": "integer", "label": "Ribs", "description": "", "choices": []}
    wait_for_route(page, held_routes).fulfill(json={"filters": [*filters, new_filter]})
    expect(page.get_by_label("Ribs")).to_have_value("3")
    with page.expect_request(re.compile(r"/api/shapes\?folder=ring&ribs=4")):
        page.get_by_label("Ribs").press("ArrowUp")


def test_text_search_and_feedback_work_by_keyboard(open_page, server_url):
    page = open_page(server_url)
    page.keyboard.press("/")
    page.keyboard.type("coffee cup\n")
    expect(page).to_have_title(re.compile("coffee cup"))
    first_link, second_link = (page.locator(f"{CARD_SELECTOR} > a").nth(index) for index in range(2))
    expect(first_link).to_contain_text(".ply")
    first_link.focus()
    page.keyboard.press("ArrowRight")
    expect(second_link).to_be_focused()
    excluded_href = second_link.get_attribute("href")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile(r"q=coffee\+cup&unlike=\d+"))
    expect(page.locator(f"{CARD_SELECTOR} > a[href='{excluded_href}']")).to_have_count(0)


def test_search_by_dropped_mesh_pasted_image_and_invalid_file(open_page, server_url, mug_meshes):
    page = open_page(server_url)
    dispatch_file_event(page, "drop", "ring.stl", build_model("ring", 50).export(file_type="stl"))
    expect(page.locator(".chip")).to_have_text("ring.stl")
    expect(page.locator(CARD_SELECTOR).first).to_contain_text("ring")
    dispatch_file_event(page, "paste", "image.png", render_thumbnail(mug_meshes[-1]))
    expect(page.locator(".chip")).to_have_text("image.png")
    expect(page.locator(CARD_SELECTOR).first).to_contain_text(".ply")
    page.locator("#file").set_input_files({"name": "cut.stl", "mimeType": "model/stl", "buffer": bytes(9)})
    expect(page.locator(".empty")).to_contain_text("Cannot read cut.stl")
    page.reload()
    expect(page.locator(".empty")).to_contain_text("Drop that file again")


def test_shape_view_orbits_downloads_and_lists_similar_shapes(open_page, server_url):
    page = open_page(f"{server_url}/?folder=table")
    page.locator(f"{CARD_SELECTOR} > a").first.click()
    canvas = page.locator("canvas[data-triangles='60']")
    expect(page.locator(".shares").first).to_have_attribute("title", re.compile(r"Looks \d+%, Surface detail \d+%"))
    screenshots = [canvas.screenshot()]
    canvas.drag_to(canvas, source_position={"x": 100, "y": 100}, target_position={"x": 200, "y": 120})
    wait_until(lambda: canvas.screenshot() not in screenshots)
    screenshots.append(canvas.screenshot())
    page.mouse.wheel(0, -300)
    wait_until(lambda: canvas.screenshot() not in screenshots)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download STL").click()
    assert download.value.path().stat().st_size == 84 + 50 * 60
    page.get_by_role("link", name="More like this").click()
    expect(page.locator(".chip")).to_contain_text("More like")
    expect(page.locator(CARD_SELECTOR).first).to_contain_text("table")


def test_unknown_adjective_note_links_to_teach_view(open_page, server_url):
    page = open_page(f"{server_url}/?q=wobbly+mug")
    page.get_by_role("link", name="Teach it from five picks.").click()
    expect(page.get_by_label("Adjective")).to_have_value("wobbly")


def test_five_picks_train_a_concept(open_page, server_url):
    page = open_page(f"{server_url}/teach")
    page.get_by_label("Adjective").fill("tall")
    page.keyboard.press("Enter")
    for proposal_number in range(1, 6):
        page.get_by_role("button", name=f"Proposal {proposal_number}", exact=True).click()
    expect(page.get_by_role("heading", name="Matches for “tall mug”")).to_be_visible()
    expect(page.locator(f"{CARD_SELECTOR} > a").first).to_contain_text(".ply")


def test_generator_is_previewed_and_trained(open_page, server_url):
    page = open_page(f"{server_url}/generators")
    initial_triangle_count = page.locator("canvas[data-triangles]").get_attribute("data-triangles")
    page.get_by_label("legs").press("End")
    expect(page.locator("canvas")).not_to_have_attribute("data-triangles", initial_triangle_count)
    script = page.get_by_label("Script").input_value()
    page.get_by_label("Script").fill(script.replace("Math.floor", "Math.flor"))
    expect(page.get_by_role("alert")).to_contain_text("line 12")
    page.get_by_role("button", name="Undo my edits").click()
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_role("button", name="Train and search").click()
    expect(page.locator(CARD_SELECTOR)).to_have_count(12)


def test_duplicates_and_status_views_escape_file_names(open_page, server_url):
    page = open_page(f"{server_url}/duplicates")
    expect(page.get_by_label("Relation")).to_contain_text("mirrored: a mirror image")
    expect(page.locator(".group .badge")).to_have_text(["first", "scaled"])
    expect(page.locator(".group")).to_contain_text("inches against millimetres")
    expect(page.locator(".group")).to_contain_text(XSS_PAYLOAD)
    expect(page.locator(".group .action")).to_have_text(["keep", "keep"])
    page.get_by_role("button", name="Not a duplicate").click()
    expect(page.locator(".group")).to_have_count(0)
    expect(page.get_by_role("row").last).to_contain_text(XSS_PAYLOAD)
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".group")).to_have_count(1)
    page.get_by_role("link", name="Status").click()
    expect(page.get_by_role("row").nth(1)).to_contain_text("Reachable")
    expect(page.get_by_role("row").last).to_contain_text(f"broken {XSS_PAYLOAD}.stlit is empty")
    page.get_by_role("link", name="The HTTP API").click()
    expect(page.get_by_text("POST /api/search")).to_be_visible()


def test_views_fit_narrow_viewport_and_theme_toggles(open_page, server_url):
    page = open_page(server_url)
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/", "/shapes/1", "/generators", "/duplicates", "/status", "/teach"):
        page.goto(server_url + path)
        expect(page.locator("main[aria-busy='false']")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 21, 27)")
    page.locator("#theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")


def test_read_token_signs_in_and_status_shows_ingest_progress(
    open_page, empty_database, create_cli, serving, models_directory
):
    cli = create_cli(
        SHAPEDEX_DATABASE_URL=empty_database.url, SHAPEDEX_TOKEN="for-admins", SHAPEDEX_READ_TOKEN="for-readers"
    )
    with serving(cli) as url:
        page = open_page(url)
        page.get_by_label("Token").fill("for-readers")
        page.keyboard.press("Enter")
        expect(page.locator(".empty")).to_contain_text("shapedex serve ~/models")
        page.get_by_role("link", name="Teach").click()
        expect(page.locator("h1")).to_have_text("This needs the admin token")
        page.get_by_role("link", name="Status").click()
        with ExitStack() as stack, empty_database.connect() as blocker, blocker.transaction():
            # The lock blocks the ingest, which could otherwise finish between two of the page's polls.
            blocker.execute("LOCK shape_vector IN SHARE MODE")
            stack.enter_context(cli.start("ingest", models_directory / "ring", use_fork_server=True))
            expect(page.locator("progress").first).to_be_visible()
        expect(page.locator(".counters strong").first).to_have_text("6")
    expect(page.get_by_role("alert")).to_contain_text("is not responding")
