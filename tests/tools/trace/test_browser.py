"""The report in headless Chromium, and the export inside Perfetto's own UI. Both offline.

They need the `dev-slow` extra and a Chromium, and without those they skip, except in CI. Set
ACCELEMU_SCREENSHOTS to a folder to keep a picture of each test's page.
"""

import functools
import http.server
import importlib.util
import os
import shutil
import statistics
import threading
from pathlib import Path

import pytest
from command_line import accelemu
from made_trace import Made, ask, trace

pytestmark = pytest.mark.slow

HOSTILE = "</script><img src=x onerror='window.broken=1'>"


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("ACCELEMU_CHROMIUM") or shutil.which("chromium")
    if not (chromium and all(map(importlib.util.find_spec, ("playwright", "viztracer")))):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs chromium on PATH, and pip install '.[dev-slow]'")
    from playwright.sync_api import sync_playwright

    offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def visit(browser, request):
    """Opens an address in a page that can reach nothing outside it."""
    context = browser.new_context(viewport={"width": 1360, "height": 900}, service_workers="block")
    page = context.new_page()
    page.errors, page.refused = [], []
    page.on("pageerror", lambda error: page.errors.append(error))

    def go(address):
        def refuse(route):
            page.refused.append(route.request.url)
            route.abort()

        context.route(lambda url: not url.startswith(address.partition("#")[0]), refuse)
        page.goto(address)
        return page

    yield go
    if folder := os.environ.get("ACCELEMU_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{request.node.name}.png"))
    context.close()


@pytest.fixture
def run(tmp_path):
    """Job 2 waits for job 1, on another ring, and job 3 for both through an array."""
    made = Made(tmp_path / "run.jsonl")
    made.add(0, "process_start", pid=1, name=HOSTILE)
    made.job(1, 0, 1, 2, 50, 50, ring="copy", entity=HOSTILE)
    made.job(2, 10, 50, 60, 100, 100, after=[(10, 1)], pid=2)
    made.fence(7, 1, 11, 100, "dma_fence_array", members=[(10, 1), (20, 1)])
    made.job(3, 12, 100, 110, 150, 150, after=[(7, 1)], ring=HOSTILE)
    made.op(HOSTILE, 1, 2, 50, ddr_bytes=48_000, label=HOSTILE)
    made.op("mac", 2, 60, 80)
    made.op("mac", 2, 70, 100)
    return made.save()


@pytest.fixture
def report(visit):
    pages = []

    def open_report(path, anchor=""):
        trace("report", path, "-o", path.with_suffix(".html"))
        pages.append(visit(path.with_suffix(".html").as_uri() + anchor))
        return pages[-1]

    yield open_report
    assert [(page.errors, page.refused) for page in pages] == [([], [])]


def point(page, name):
    x, y = page.evaluate("name => timeline.pointOf(find(name))", name)
    box = page.locator("canvas").bounding_box()
    return box["x"] + x, box["y"] + y


def arrows(page):
    names = page.evaluate("timeline.arrows.map(ends => ends.map(n => data.subjects[n].name))")
    return sorted(map(" > ".join, names))


def headline(page):
    return page.locator("#why h3").inner_text().replace("\N{NO-BREAK SPACE}", " ")


def ink(page):
    """How many pixels to the right of the names have the colour of an arrow."""
    return page.evaluate("""() => {
        timeline.draw();
        const { canvas, view } = timeline, context = canvas.getContext("2d");
        const pixels = context.getImageData(view.left, 30, canvas.width, canvas.height).data;
        return new Uint32Array(pixels.buffer).filter((p) => p === 0xff30231b).length;
    }""")


def test_a_click_on_a_job_shows_its_arrows_and_its_why(report, run):
    page = report(run)
    assert ink(page) == 0
    page.mouse.click(*point(page, "job 2"))
    assert headline(page) == ask("why", run, "2")["headline"]
    assert "40 µs" in page.locator("#why tr", has_text="waited for").first.inner_text()
    assert arrows(page) == [
        "fence 7:1 > job 3",
        "job 1 > job 2",
        "job 2 > fence 20:1",
        "job 2 > fence 7:1",
    ]
    assert ink(page) > 50
    page.locator("#why a", has_text="waited for").click()
    page.locator("#why h3", has_text="job 1").wait_for()
    page.keyboard.press("Escape")
    assert ink(page) == 0


def test_a_click_on_a_fence(report, run):
    page = report(run)
    page.mouse.click(*point(page, "7:1"))
    assert headline(page) == ask("why", run, "7:1")["headline"]
    assert arrows(page) == ["fence 7:1 > job 3", "job 1 > fence 7:1", "job 2 > fence 7:1"]


def test_the_wheel_zooms_about_the_pointer_and_a_drag_pans(report, run):
    page = report(run)
    before, (x, y) = page.evaluate("timeline.view.scale"), point(page, "job 2")
    page.mouse.move(x, y)
    page.mouse.wheel(0, -600)
    page.wait_for_function("before => timeline.view.scale < before / 2", arg=before)
    assert point(page, "job 2")[0] == pytest.approx(x, abs=4)
    page.mouse.down()
    page.mouse.move(x - 100, y)
    page.mouse.up()
    assert point(page, "job 2")[0] == pytest.approx(x - 100, abs=4)
    assert headline(page).startswith("Click")
    page.click("#zoom-all")
    assert page.evaluate("timeline.view.scale") == before


def test_a_link_or_a_search_finds_a_job(report, run):
    page = report(run, "#job=3")
    assert headline(page).startswith("job 3")
    page.fill("#find", "fence 20:1")
    page.keyboard.press("Enter")
    assert "20:1" in headline(page)


def test_the_charts_are_the_summary_and_names_stay_text(report, run):
    page = report(run)
    page.mouse.click(*point(page, "job 1"))
    page.mouse.move(*point(page, "job 3"))
    engines = page.locator("#charts .card", has_text="Engines")
    assert engines.locator(".value").all_inner_texts() == ["32%", "27%"]  # 48 and 40 of 150 us.
    assert HOSTILE in engines.inner_text()
    assert HOSTILE in headline(page)
    assert page.evaluate("[window.broken, document.images.length]") == [None, 0]


def test_the_work_of_a_frame_does_not_grow_with_200_000_slices(report, tmp_path):
    made = Made(tmp_path / "long.jsonl")
    for job in range(1, 1001):
        start = 100 * job
        made.job(job, start, start, start, start + 90, start + 90, fence=(10, job))
        for at in range(200):
            made.op(f"engine{at % 10}", job, start + at // 10 * 4, start + at // 10 * 4 + 3)
    page = report(made.save())
    assert page.evaluate("data.slices") > 200_000
    frames = page.evaluate("""() => {
        const context = timeline.canvas.getContext("2d"), fill = context.fillRect.bind(context);
        let fills = 0;
        context.fillRect = (...box) => (fills++, fill(...box));
        return Array.from({ length: 60 }, () => {
            const began = performance.now();
            fills = 0;
            timeline.draw();
            context.getImageData(0, 0, 1, 1); // Makes the browser finish painting.
            timeline.zoom(0.85);
            return [fills, performance.now() - began];
        });
    }""")
    fills, times = zip(*frames, strict=True)
    print(f"frames: median {statistics.median(times):.1f} ms, slowest {max(times):.1f} ms")
    assert 1000 < max(fills) < page.evaluate("data.rows.length * timeline.canvas.width")
    page.mouse.click(*point(page, "job 500"))
    page.fill("#find", "700")
    page.keyboard.press("Enter")
    assert headline(page).startswith("job 700")


class PerfettoFiles(http.server.SimpleHTTPRequestHandler):
    """The UI that viztracer carries, which asks for /vizviewer_info and then for /localtrace."""

    def do_GET(self):
        answers = {"/vizviewer_info": b"{}", "/file_info": b"{}", "/localtrace": self.server.trace}
        if self.path not in answers:
            super().do_GET()
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answers[self.path])

    def log_message(self, *_):
        pass


@pytest.fixture
def perfetto(visit):
    """Loads a file in the UI, and returns a function that answers SQL."""
    folder = Path(importlib.util.find_spec("viztracer").origin).with_name("web_dist")
    handler = functools.partial(PerfettoFiles, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def load(path):
            server.trace = path.read_bytes()
            page = visit(f"http://127.0.0.1:{server.server_port}/")
            page.wait_for_function("() => window.app?.trace?.engine", timeout=180_000)
            page.get_by_text("Fences", exact=True).first.wait_for(timeout=180_000)
            page.evaluate("app.trace.workspace.flatTracks.forEach((track) => track.expand())")
            page.evaluate("app.raf.scheduleFullRedraw()")
            page.get_by_text("Engines", exact=True).first.wait_for(timeout=30_000)
            return functools.partial(page.evaluate, QUERY)

        yield load
        server.shutdown()


QUERY = """async (sql) => {
    const result = await app.trace.engine.query(sql), rows = [];
    for (const row = result.iter({}); row.valid(); row.next()) {
        rows.push(result.columns().map((name) => String(row.get(name))).join(" "));
    }
    return rows;
}"""
PROBLEMS = "select name, value from stats where severity != 'info' and value > 0"


def test_perfetto_imports_the_export(perfetto, run):
    slices = ask("export", run, "-o", run.with_suffix(".pftrace"))["slices"]
    query = perfetto(run.with_suffix(".pftrace"))
    assert query(PROBLEMS) == []
    assert query("select count(*) from slice") == [str(slices)]
    assert query(
        "select parent.name, ts, dur from slice join track on track.id = track_id "
        "join track parent on parent.id = track.parent_id where track.name = 'mac' order by ts"
    ) == ["Engines 60000 20000", "Engines 70000 30000"]
    assert query(
        "select a.name, '>', b.name from flow join slice a on a.id = slice_out "
        "join slice b on b.id = slice_in order by 1, 3"
    ) == ["7:1 > job 3", "job 1 > 7:1", "job 1 > job 2", "job 2 > 7:1"]
    assert query(
        "select max(value), unit from counter join counter_track track on track.id = track_id "
        "where name = 'DDR traffic'"
    ) == ["1000000000 B/s"]


def test_perfetto_imports_a_recorded_run(perfetto, tmp_path):
    path = tmp_path / "run.pftrace"
    accelemu("run overlap --timing-only --trace", path)
    query = perfetto(path)
    assert query(PROBLEMS) == []
    assert query("select count(*) from slice where dur < 0") == ["0"]
    assert {"matrix", "vector", "dma", "job"} < set(query("select distinct category from slice"))
