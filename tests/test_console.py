"""The console, in Chromium."""

import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, expect

from harness.browser import chromium
from harness.cluster import Cluster
from harness.process import Server
from harness.secured import READ_ONLY, SecuredServer, fetch
from harness.waiting import PATIENCE_SECONDS, wait_for

MARKUP = "<img src=x onerror=alert(1)>"
CLICKS = "CREATE TABLE clicks (ts TIMESTAMP, page STRING, WATERMARK FOR ts AS ts)"


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """Fails the test if a script throws, or the page asks for anything from elsewhere."""
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        errors: list[object] = []
        urls: list[str] = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: errors.extend(re.findall(".*Security Policy.*", line.text)))
        page.on("request", lambda request: urls.append(request.url))
        yield page
        assert errors == []
        assert len({url.split("/")[2] for url in urls}) == 1


def run(page: Page, sql: str) -> None:
    page.get_by_role("textbox", name="SQL").fill(sql)
    page.keyboard.press("Control+Enter")


def test_a_query_shows_its_plots_plan_and_why(page: Page, server: Server) -> None:
    page.goto(f"http://{server.address}")
    expect(page.locator("main")).to_contain_text("No queries yet")
    server.run(
        CLICKS,
        "CREATE MATERIALIZED VIEW absent AS SELECT page FROM clicks WHERE page = 'absent'",
    )
    expect(page.locator(".queries .badge")).to_have_text("running")
    expect(page.locator(".workers")).to_have_count(0)
    page.get_by_role("link", name="absent").click()
    expect(page.locator(".count").first).to_have_text("0 rows")

    server.run("INSERT INTO clicks VALUES (now(), 'home'), (now(), 'cart')")
    expect(page.locator(".count").first).to_have_text("2 rows")
    expect(page.locator(".count").last).to_have_text("0 rows")
    expect(page.locator(".node.source")).to_contain_text("clicks")
    expect(page.locator(".why")).to_contain_text("passes nothing")
    # Some point of the rate's curve leaves the axis, which is at 100.
    expect(page.locator(".plot .in polyline")).to_have_attribute("points", re.compile(r",\d?\d\."))
    expect(page.locator(".plot .lag polyline")).to_be_attached()

    server.run("DROP MATERIALIZED VIEW absent")
    expect(page.get_by_role("alert")).to_contain_text('"absent" does not exist')
    server.stop()
    expect(page.locator("#server")).to_contain_text("cannot be reached")


def test_a_cluster_shows_its_workers(page: Page, tmp_path: Path) -> None:
    with Cluster(tmp_path, threads=(1, 3)) as cluster:
        cluster.run(CLICKS, f"CREATE MATERIALIZED VIEW `{MARKUP}` AS SELECT count(*) FROM clicks")
        page.goto(f"http://{cluster.address}")
        addresses = [process["address"] for process in cluster.processes()]
        expect(page.locator(".workers .name b")).to_have_text(addresses)
        expect(page.locator(".workers .badge")).to_have_text(["running", "running"])
        expect(page.locator(".workers td:nth-child(4)")).to_have_text(["1", "3"])
        expect(page.locator(".workers td:nth-child(5)")).to_have_text(["64", "192"])
        expect(page.locator(".shares li")).to_have_text([f"{MARKUP} 64", f"{MARKUP} 192"])
        expect(page.locator("main img")).to_have_count(0)

        cluster.members[0].kill()
        expect(page.locator(".workers .badge")).to_have_text(["running", "lost"])
        expect(page.locator(".workers .bad")).to_be_visible()
        expect(page.locator(".shares li")).to_have_text([f"{MARKUP} 256"])
        page.locator(".shares a").click()
        expect(page.locator("h1")).to_contain_text(MARKUP)


def test_a_shared_subplan_is_one_node_with_two_edges(page: Page, server: Server) -> None:
    page.goto(f"http://{server.address}")
    drawn = page.evaluate(
        """async () => {
          const { graph } = await import("./console/graph.js");
          const inputs = [[], [0], [1], [2, 0], [3, 1]];
          const nodes = inputs.map((inputs) => ({ description: "Node", inputs, rows: 0 }));
          const drawing = graph(nodes, "Sink", () => false);
          const boxes = [...drawing.querySelectorAll("foreignObject")];
          const edges = drawing.querySelectorAll(".edge");
          return [boxes.map((box) => box.y.baseVal.value), edges.length];
        }"""
    )
    heights, edges = drawn
    assert (len(set(heights)), heights, edges) == (6, sorted(heights), 7)


def test_set_aside_rows_are_paged_and_markup_stays_text(page: Page, server: Server) -> None:
    name = f"{MARKUP}'\\#?/"
    server.run(
        CLICKS,
        f"CREATE MATERIALIZED VIEW `{name}` AS "
        f"SELECT count(*) AS `{MARKUP}` FROM clicks WHERE page <> '{MARKUP}.' "
        "GROUP BY window(ts, '1 second')",
        f"INSERT INTO clicks VALUES (now(), 'new'), (NULL, '{MARKUP}')",
        "FLUSH",
    )
    for batch in range(5):
        server.insert("clicks", *[("2020-01-01", f"old-{batch * 30 + n}") for n in range(30)])
        server.run("FLUSH")
    page.goto(f"http://{server.address}")
    page.get_by_role("link", name=name).click()
    expect(page.locator(".graph")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)

    page.get_by_role("link", name="150", exact=True).click()
    cells = page.locator(".grid td:nth-child(4)")
    expect(cells).to_contain_text([f'"old-{n}"' for n in range(149, 49, -1)])
    page.get_by_role("button", name="Older").click()
    expect(cells).to_contain_text([f'"old-{n}"' for n in range(49, -1, -1)])
    expect(page.get_by_role("button", name="Older")).to_be_disabled()

    page.get_by_role("link", name="Rejected rows").click()
    expect(page.locator(".grid")).to_contain_text("its time is NULL")
    expect(cells).to_contain_text([MARKUP])
    expect(page.locator("main img")).to_have_count(0)


def test_the_editor_runs_statements_and_shows_errors(page: Page, server: Server) -> None:
    page.goto(f"http://{server.address}/#/sql")
    cells = page.locator(".grid td")
    run(page, f"SET timezone = 'Asia/Tokyo'; {CLICKS}")
    expect(page.locator(".catalog")).to_contain_text("clicks")
    run(page, f"SELECT 9007199254740993, NULL, '{MARKUP}\\u001b[31m', timestamp_seconds(0)")
    expect(cells).to_have_text(
        ["9007199254740993", "NULL", f"{MARKUP}\\u001b[31m", "1970-01-01 09:00:00"]
    )
    run(page, "SELECT * FROM clickz")
    expect(page.get_by_role("alert")).to_contain_text('Did you mean "clicks"?')
    run(page, "SELECT explode(sequence(1, 5000))")
    expect(page.locator(".status")).to_contain_text("the first 1,000 rows")
    expect(cells).to_have_count(1000)


def test_the_editor_streams_until_it_is_stopped(page: Page, server: Server) -> None:
    server.run(CLICKS, "INSERT INTO clicks VALUES (now(), 'home')")
    page.goto(f"http://{server.address}/#/sql")
    cells = page.locator(".grid td")
    run(page, "SELECT page FROM clicks EMIT APPEND")
    expect(cells).to_have_text(["home"])
    server.run("INSERT INTO clicks VALUES (now(), 'cart')")
    expect(cells).to_have_text(["home", "cart"])

    run(page, "SELECT count(*) FROM clicks EMIT COMPLETE")
    expect(cells).to_have_text(["2"])
    server.run("INSERT INTO clicks VALUES (now(), 'home')")
    expect(cells).to_have_text(["3"])
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".status")).to_contain_text("Stopped")
    wait_for(lambda: "rillway_open_streams 0\n" in fetch(server, "/metrics").text)


def test_a_server_with_tokens_asks_for_one(page: Page, tmp_path: Path) -> None:
    with SecuredServer(tmp_path) as server:
        page.goto(f"https://{server.address}/#/sql")
        page.locator("#token").fill("guess")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("refused")
        page.locator("#token").fill(READ_ONLY)
        page.keyboard.press("Enter")
        expect(page.locator("#server")).to_contain_text("read-only")
        run(page, CLICKS)
        expect(page.get_by_role("alert")).to_contain_text("needs a full one")
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("#token")).to_be_visible()
