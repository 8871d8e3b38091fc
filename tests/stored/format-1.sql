-- Made format-1/ beside it, which holds each kind of object and of operator state:
--   rillway run format-1.sql --data-dir DIR
-- It stays as it is. A new format gets a script and a backup of its own.

SET timezone = 'Europe/Paris';
CREATE TABLE events (ts TIMESTAMP, k STRING, v INT, WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE);
SET timezone = 'UTC';
CREATE TABLE names (k STRING PRIMARY KEY, name STRING);
CREATE TABLE closed (k STRING, total BIGINT);
CREATE FUNCTION twice(n INT) RETURN n * 2;
CREATE VIEW doubled AS SELECT ts, k, twice(v) AS v FROM events;

CREATE QUERY windows AS INSERT INTO closed
  SELECT k, sum(v) FROM doubled GROUP BY window(ts, '10 minutes'), k;
CREATE QUERY outbox AS SELECT k, v FROM events EMIT APPEND;
CREATE MATERIALIZED VIEW totals AS
  SELECT k, count(DISTINCT v) AS kinds, avg(v) AS mean, sort_array(collect_list(v)) AS seen
  FROM events GROUP BY k;
CREATE MATERIALIZED VIEW sessions AS
  SELECT k, count(*) AS n FROM events GROUP BY session_window(ts, '5 minutes'), k;
CREATE MATERIALIZED VIEW named AS
  SELECT name, max(v) AS most FROM events JOIN names USING (k) GROUP BY name;
CREATE MATERIALIZED VIEW best AS
  SELECT k, v FROM events QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC) = 1;
CREATE MATERIALIZED VIEW running AS
  SELECT v, sum(v) OVER (PARTITION BY k ORDER BY ts) AS total FROM events EMIT APPEND;
CREATE MATERIALIZED VIEW ranked AS
  SELECT k, count(*) AS n FROM events GROUP BY k ORDER BY n DESC, k LIMIT 1 EMIT COMPLETE;

INSERT INTO names VALUES ('a', 'ada'), ('b', 'ben');
INSERT INTO events VALUES
  ('2026-01-01 10:01:00', 'a', 1), ('2026-01-01 10:11:00', 'a', 2), ('2026-01-01 10:12:00', 'b', 3);
FLUSH;
INSERT INTO events VALUES ('2026-01-01 10:02:00', 'b', 4);
FLUSH;
ALTER QUERY outbox PAUSE;
BACKUP TO 'format-1';
