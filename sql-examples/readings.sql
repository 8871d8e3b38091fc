-- Each device's highest priority every five seconds, from Kafka to Kafka, exactly once:
--   scripts/kafka start
--   rillway run sql-examples/readings_feed.sql
--   rillway run sql-examples/readings.sql --data-dir rillway-data
-- It runs until Ctrl-C. Started again, even after kill -9, it carries on from its last commit.

CREATE TABLE readings (
  device_id STRING,
  priority INT,
  rdate STRING,
  part INT METADATA FROM 'partition',
  ts AS to_timestamp(substring(rdate, 0, 14), 'yyyyMMddHHmmss'),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  connector = 'kafka', 'kafka.bootstrap.servers' = '127.0.0.1:9092',
  subscribe = 'readings', startingOffsets = 'earliest', format = 'json'
);

CREATE TABLE alerts (ts TIMESTAMP, device_id STRING, priority INT) WITH (
  connector = 'kafka', 'kafka.bootstrap.servers' = '127.0.0.1:9092',
  topic = 'alerts', format = 'json'
);

CREATE VIEW peaks AS
  SELECT window.end AS ts, device_id, max(priority) AS priority
  FROM readings GROUP BY window(ts, '5 seconds'), device_id;

CREATE QUERY publish AS INSERT INTO alerts SELECT * FROM peaks EMIT APPEND;

-- Wait until what is in the topic now has been published, and read the results back.
FLUSH;
SELECT * FROM alerts ORDER BY ts, device_id;
