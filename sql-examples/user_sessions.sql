-- Each user's sessions, which end after five minutes without a click. Needs no broker:
--   rillway run sql-examples/user_sessions.sql

CREATE TABLE clicks (
  ts TIMESTAMP,
  user_id STRING,
  page STRING,
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
);

INSERT INTO clicks VALUES
  ('2026-01-01 09:00:00', 'ada', '/'),
  ('2026-01-01 09:01:00', 'ben', '/'),
  ('2026-01-01 09:04:00', 'ada', '/shoes'),
  ('2026-01-01 09:08:00', 'ada', '/cart'),
  ('2026-01-01 09:10:00', 'ben', '/hats'),
  ('2026-01-01 09:12:00', 'ben', '/hats'),
  ('2026-01-01 09:30:00', 'ada', '/');

-- Ada's click at 09:30 closes the three earlier sessions. Her new one is still open.
SELECT user_id, session_window.start AS started, session_window.end AS ended,
  count(*) AS clicks, count(DISTINCT page) AS pages
FROM clicks
GROUP BY session_window(ts, '5 minutes'), user_id
EMIT APPEND TRIGGER AVAILABLE NOW;
