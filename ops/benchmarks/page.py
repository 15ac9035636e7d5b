"""The web page in headless Chromium: time to first results, browsing 100,000 shapes, and searching during an ingest."""

import shutil
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from harness import (
    Instance,
    ServerClient,
    add_max_calls_option,
    create_indexed_instance,
    create_parser,
    format_percentiles,
    get_psb_directory,
    get_psb_labels_path,
    report_latency,
    report_result,
)

ACTION_PAUSE_SECONDS = 0.3
REQUEST_PAUSE_SECONDS = 0.08
SERVER_WARM_UP_SECONDS = 3
INGEST_STARTUP_SECONDS = 2
PAGE_COUNT = 12
DIRECTORY_COUNT = 100
CLONE_ID_OFFSET = 1_000_000
# Performs an action, and returns the milliseconds until every thumbnail in the viewport has been drawn.
MEASURE_ACTION_SCRIPT = """async ([action, text]) => {
    const waitForFrame = () => new Promise(requestAnimationFrame);
    const isReady = (image) => image.naturalWidth || image.getBoundingClientRect().top > innerHeight;
    const start = action === "load" ? 0 : performance.now();
    if (action === "search") {
        document.forms.search.q.value = text;
        document.forms.search.requestSubmit();
    } else if (action === "next") document.querySelector(".pager a:last-child").click();
    while (!document.querySelector("main[aria-busy='false'] .card img") || ![...document.images].every(isReady)) {
        await waitForFrame();
    }
    await waitForFrame();
    return performance.now() - start;
}"""


def measure_action(page: Page, action: str, argument: str = "") -> float:
    """Return milliseconds. `action` is "load" with a URL as its `argument`, "search" with a query, or "next"."""
    time.sleep(ACTION_PAUSE_SECONDS)
    if action == "load":
        page.goto(argument, wait_until="commit")
    return page.evaluate(MEASURE_ACTION_SCRIPT, [action, argument])


def insert_clones(instance: Instance, clone_count: int) -> None:
    """Add shapes with the dimensions and thumbnails of real ones. Browsing reads nothing else."""
    with instance.connect() as connection:
        connection.execute(
            f"""CREATE TEMPORARY TABLE clone AS
            SELECT shape.id AS source_id, {CLONE_ID_OFFSET} + row_number() OVER () AS id
            FROM shape, generate_series(0, {clone_count} / get_row_count('shape')) LIMIT {clone_count};
            INSERT INTO shape (id, digest, triangles, points, area, extent_x, extent_y, extent_z)
            OVERRIDING SYSTEM VALUE
            SELECT clone.id, int8send(clone.id), triangles, points, area, extent_x, extent_y, extent_z
            FROM clone JOIN shape ON shape.id = source_id;
            INSERT INTO geometry (shape_id, mesh, thumbnail, upright)
            SELECT id, '', thumbnail, upright FROM clone JOIN geometry ON shape_id = source_id;
            INSERT INTO file (path, format, bytes, stat_signature, shape_id, path_terms)
            SELECT format('/models/%s/%s.stl', id % {DIRECTORY_COUNT}, id), 'stl', 1, '', id, '' FROM clone;
            ANALYZE"""
        )


def report_search_times(page: Page, base_url: str, labels_by_id: dict[int, str], max_calls: int | None) -> None:
    measure_action(page, "load", f"{base_url}/?q=warm")
    time.sleep(SERVER_WARM_UP_SECONDS)
    texts = sorted({f"a {label}" for label in labels_by_id.values()})[::6][:max_calls]
    milliseconds = [measure_action(page, "search", text) for text in texts]
    report_result("From typed text to results with thumbnails", format_percentiles(milliseconds))
    shape_ids = list(labels_by_id)[::60][:max_calls]
    milliseconds = [measure_action(page, "load", f"{base_url}/?like={shape_id}") for shape_id in shape_ids]
    report_result("Loading the URL of a search, with thumbnails", format_percentiles(milliseconds))


def report_ingest_contention(
    instance: Instance, client: ServerClient, shape_ids: list[int], models_directory: Path
) -> None:
    urls = [f"/api/shapes/{shape_id}/similar" for shape_id in shape_ids]

    def report_searches(label: str) -> None:
        report_latency(label, client.get, urls, setup=lambda: time.sleep(REQUEST_PAUSE_SECONDS))

    report_searches("Search by id, idle")
    with instance.start_command("ingest", models_directory) as ingest:
        time.sleep(INGEST_STARTUP_SECONDS)
        report_searches("Search by id, during an ingest")
        ingest.terminate()


def report_paging_times(page: Page, base_url: str, clone_count: int, max_calls: int | None) -> None:
    for label, query_string in {
        f"Next page of {clone_count:,} shapes": f"after={CLONE_ID_OFFSET + clone_count // 2}",
        f"Next page, filtered to one of {DIRECTORY_COUNT} directories": "folder=/models/7",
    }.items():
        measure_action(page, "load", f"{base_url}/?{query_string}")
        report_result(label, format_percentiles([measure_action(page, "next") for _ in range(PAGE_COUNT)[:max_calls]]))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--shapes", type=int, default=100_000, help="number of cloned shapes to browse")
    add_max_calls_option(parser)
    options = parser.parse_args()
    with (
        create_indexed_instance(options, get_psb_directory(options), learned=True) as instance,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 800}, bypass_csp=True)
        with instance.start_server() as client:
            base_url, labels_by_id = str(client.base_url).rstrip("/"), instance.get_labels(get_psb_labels_path(options))
            report_search_times(page, base_url, labels_by_id, options.max_calls)
            shape_ids = list(labels_by_id)[:250][: options.max_calls]
            report_ingest_contention(instance, client, shape_ids, options.data / "shrec07")
            insert_clones(instance, options.shapes)
            report_paging_times(page, base_url, options.shapes, options.max_calls)


if __name__ == "__main__":
    main()
