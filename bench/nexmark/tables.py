"""The stored results as Markdown tables, and as the README's chart."""

from collections.abc import Iterable
from statistics import geometric_mean

from nexmark.dataset import CHECKPOINTS
from nexmark.measure import HEAPS_MB, START_UP, Bench
from nexmark.results import DUCKDB, ONE_CORE, PEERS, RILLWAY, Result, Results

LATENCY_COLUMNS = {
    "p50": "p50 ms",
    "p99": "p99 ms",
    "worst_second": "worst second's p99 ms",
    "greatest": "greatest ms",
    "sender_p99": "sender's delay, p99 ms",
    "clients_cpu": "clients' cores",
    "commits": "checkpoints",
}


def markdown(headings: list[str], rows: Iterable[list[object]]) -> str:
    def cell(value: object) -> str:
        return "" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)

    rule = ["---", *["---:"] * (len(headings) - 1)]
    lines = [headings, rule, *([cell(value) for value in row] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def seconds(result: Result) -> str:
    """With the number of checkpoints in brackets."""
    if sample := result.sample:
        return f"{sample.seconds:.2f}" + ("" if sample.commits is None else f" ({sample.commits})")
    if result.stopped_after:
        return f"over {result.stopped_after:.1f}"
    return "FAILED" if result.problem else "cannot stream" if result.unsupported else ""


def ratio(results: Results, other: str, query: str) -> float | None:
    """How many times as fast as `other` rillway is."""
    ours, theirs = (results.load(engine, query).sample for engine in (RILLWAY, other))
    return theirs.seconds / ours.seconds if ours and theirs else None


def summary(against: str, ratios: dict[str, float | None]) -> str:
    known = {query: ratio for query, ratio in ratios.items() if ratio}
    if not known:
        return ""
    least = min(known, key=known.__getitem__)
    return (
        f"\nAgainst {against}, on {len(known)} of {len(ratios)} queries: a geometric mean of "
        f"{geometric_mean(known.values()):.2f} times, and at least {known[least]:.2f} ({least}).\n"
    )


def beside_peers(results: Results, queries: list[str], events: int) -> str:
    def row(query: str) -> list[object]:
        details: list[object] = [None] * 3
        if ours := results.load(RILLWAY, query).sample:
            details = [events / ours.seconds / 1e6, ours.cpu_seconds, ours.peak_rss_mb]
        times = [seconds(results.load(engine, query)) for engine in (RILLWAY, *PEERS)]
        return [query, times[0], *details, *times[1:], results.speedup(query)]

    headings = ["query", "rillway s", "M events/s", "CPU s", "peak MB"]
    text = markdown([*headings, *(f"{p} s" for p in PEERS), "times the fastest"], map(row, queries))
    text += summary("the fastest peer", {query: results.speedup(query) for query in queries})
    for engine in (RILLWAY, *PEERS):
        samples = {query: results.load(engine, query).sample for query in queries}
        if few := [query for query, s in samples.items() if s and (s.commits or 0) < CHECKPOINTS]:
            text += f"\n{engine} took fewer than {CHECKPOINTS} checkpoints in {', '.join(few)}.\n"
    costs: list[list[object]] = [
        [engine, figures["start"] if engine in PEERS else None, figures["job"]]
        for engine in (RILLWAY, *PEERS)
        if (figures := results.load(engine, START_UP).figures)
    ]
    headings = ["engine", "JVM's start, not in the times, s", "fixed cost in each time, s"]
    return f"{text}\n{markdown(headings, costs)}"


def beside(results: Results, others: list[str], queries: list[str]) -> str:
    """Leaves out the peers that were not run."""
    others = [
        other
        for other in others
        if other not in PEERS or any(results.load(other, query) != Result() for query in queries)
    ]
    engines = [RILLWAY, *others]
    rows: list[list[object]] = [
        [
            query,
            *(seconds(results.load(engine, query)) for engine in engines),
            *(ratio(results, other, query) for other in others),
        ]
        for query in queries
    ]
    headings = ["query", *(f"{e} s" for e in engines), *(f"times {other}" for other in others)]
    return markdown(headings, rows) + "".join(
        summary(other, {query: ratio(results, other, query) for query in queries})
        for other in others
        if other in (DUCKDB, ONE_CORE)
    )


def memory(bench: Bench, queries: list[str]) -> str:
    def row(query: str) -> list[object]:
        ours = bench.results("json").load(RILLWAY, query).sample
        if best := bench.results("json").fastest_peer(query):
            for heap_mb in HEAPS_MB:
                if theirs := bench.results(f"heap-{heap_mb}").load(best[0], query).sample:
                    peak = ours.peak_rss_mb if ours else None
                    share = peak and peak / theirs.peak_rss_mb
                    return [
                        query,
                        peak,
                        best[0],
                        heap_mb,
                        theirs.seconds,
                        theirs.peak_rss_mb,
                        share,
                    ]
        return [query, ours and ours.peak_rss_mb, best and best[0], *[None] * 4]

    headings = ["query", "rillway peak MB", "fastest peer", "least heap MB", "its time there, s"]
    return markdown([*headings, "its peak MB", "rillway's share"], map(row, queries))


def latencies(results: Results, engines: list[str], queries: list[str]) -> str:
    def row(query: str, engine: str) -> list[object]:
        result = results.load(engine, query)
        first, *rest = map((result.figures or {}).get, LATENCY_COLUMNS)
        return [query, engine, first or seconds(result), *rest]

    rows = (row(query, engine) for query in queries for engine in engines)
    return markdown(["query", "engine", *LATENCY_COLUMNS.values()], rows)


def chart(speedups: dict[str, float], events: int) -> str:
    """A bar for each query, in colours that show on a light page and on a dark one."""
    step, floor, tallest = 34, 190, 135
    title = (
        f"Times as fast as the faster of Flink and Spark: Nexmark, {events:,} events, two cores. "
        f"Geometric mean {geometric_mean(speedups.values()):.1f}"
    )
    shapes = [f"<title>{title}</title>", f'<text x="4" y="18" font-size="13">{title}</text>']
    for place, (query, speedup) in enumerate(speedups.items()):
        x, height = 22 + place * step, round(tallest * speedup / max(speedups.values()))
        shapes.append(
            f'<g transform="translate({x} {floor})" text-anchor="middle">'
            f'<rect x="-12" y="{-height}" width="24" height="{height}" fill="#2f81f7"/>'
            f'<text y="{-height - 4}">{speedup:.1f}</text><text y="14">{query}</text></g>'
        )
    size = f"0 0 {max(720, 10 + step * len(speedups))} {floor + 20}"
    style = 'font-family="sans-serif" font-size="11" fill="#768390"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{size}" {style}>'
    return "\n".join([opening, *shapes, "</svg>\n"])
