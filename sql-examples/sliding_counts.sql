-- Ten-minute counts of each word, sliding by five minutes. Needs no broker:
--   rillway run sql-examples/sliding_counts.sql

-- A table with no connector is a log inside rillway. Rows may be up to a minute out of order.
CREATE TABLE lines (
  ts TIMESTAMP,
  line STRING,
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
);

INSERT INTO lines VALUES
  ('2026-01-01 12:02:00', 'cat dog'),
  ('2026-01-01 12:03:00', 'dog dog'),
  ('2026-01-01 12:07:00', 'owl cat'),
  ('2026-01-01 12:11:30', 'dog'),
  ('2026-01-01 12:11:00', 'owl'),
  ('2026-01-01 12:17:00', 'owl');

CREATE VIEW words AS SELECT ts, explode(split(line, ' ')) AS word FROM lines;

-- APPEND gives each window once, when it closes. The watermark reaches 12:16, so the windows that
-- end at 12:20 and 12:25 stay open. Without the trigger, the query would wait for more rows.
SELECT window.start AS window_start, window.end AS window_end, word, count(*) AS mentions
FROM words
GROUP BY window(ts, '10 minutes', '5 minutes'), word
EMIT APPEND TRIGGER AVAILABLE NOW;
