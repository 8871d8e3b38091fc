"""Saves a picture of each page of the console, over a minute of made-up clicks."""

import math
import random
import sys
import tempfile
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa

from harness.browser import chromium
from harness.process import Server

PAGES = {"home": "Front", "search": "Front", "cart": "Checkout", "pay": "Checkout"}
DEFINITIONS = """
CREATE TABLE clicks (ts TIMESTAMP, page STRING, millis INT,
  WATERMARK FOR ts AS ts - INTERVAL '2' SECOND);
CREATE TABLE pages (page STRING PRIMARY KEY, area STRING);
CREATE TABLE alerts (ts TIMESTAMP, page STRING, slow BIGINT, worst INT);
CREATE QUERY slow_pages AS
INSERT INTO alerts
SELECT window.end, page, count(*) AS slow, max(millis) AS worst
FROM clicks WHERE millis > 200
GROUP BY window(ts, '10 seconds'), page
EMIT APPEND TRIGGER EVERY '1 second';
CREATE MATERIALIZED VIEW areas AS
SELECT area, count(*) AS clicks FROM clicks JOIN pages USING (page) GROUP BY area;
CREATE MATERIALIZED VIEW slowest AS
SELECT page, millis FROM clicks WHERE millis > 2500
UNION ALL SELECT 'any', max(millis) FROM clicks;
CREATE MATERIALIZED VIEW ratios AS SELECT 1000 DIV millis AS per_second FROM clicks
"""


def send_clicks(server: Server, done: threading.Event) -> None:
    draw = random.Random(1)
    while not done.wait(0.1):
        now = datetime.now(UTC)
        count = int(500 + 250 * math.sin(time.monotonic() / 5) + draw.uniform(0, 120))
        stray = now - timedelta(minutes=5) if draw.random() < 0.1 else now
        clicks = {
            "ts": [stray] + [now] * (count - 1),
            "page": draw.choices(list(PAGES), k=count),
            "millis": pa.array([int(draw.expovariate(1 / 250)) for _ in range(count)], pa.int32()),
        }
        server.put("clicks", pa.table(clicks))


def photograph(address: str, folder: Path) -> None:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1360, "height": 930}, device_scale_factor=1.5)
        for route in ("query/slow_pages", "query/areas", "query/slowest", "queries", "late", "sql"):
            page.goto(f"http://{address}/#/{route}")
            if route == "sql":
                sql = "SELECT page, count(*) AS clicks\nFROM clicks GROUP BY page EMIT CHANGES"
                page.get_by_role("textbox").fill(sql)
                page.keyboard.press("Control+Enter")
            page.wait_for_timeout(2500)
            name = route.split("/")[-1]
            for theme in ("light", "dark"):
                page.emulate_media(color_scheme=theme)
                page.screenshot(path=folder / f"{name}-{theme}.png")


def main() -> None:
    with tempfile.TemporaryDirectory() as home, Server(Path(home), workers=2) as server:
        server.run(DEFINITIONS)
        server.insert("pages", *PAGES.items())
        done = threading.Event()
        sender = threading.Thread(target=send_clicks, args=(server, done))
        sender.start()
        try:
            time.sleep(50)
            photograph(server.address, Path(sys.argv[1]))
        finally:
            done.set()
            sender.join()


if __name__ == "__main__":
    main()
