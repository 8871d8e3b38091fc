-- Each device's highest priority every five seconds, from Kafka to a MariaDB table a day:
--   scripts/kafka start
--   scripts/database mariadb start
--   rillway run sql-examples/readings_feed.sql
--   RILLWAY_SECRET_DB=rillway rillway run sql-examples/daily_peaks_mariadb.sql --data-dir rillway-data
-- It runs until Ctrl-C. Started again, even after kill -9, it writes no row twice.

CREATE TABLE readings (
  device_id STRING,
  priority INT,
  rdate STRING,
  ts AS to_timestamp(substring(rdate, 0, 14), 'yyyyMMddHHmmss'),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  connector = 'kafka', 'kafka.bootstrap.servers' = '127.0.0.1:9092',
  subscribe = 'readings', startingOffsets = 'earliest', format = 'json'
);

CREATE CONNECTION plant WITH (
  connector = 'mysql', url = 'jdbc:mysql://127.0.0.1:3306/rillway',
  user = 'rillway', password = SECRET db
);

-- A day's table is created with its first row.
CREATE TABLE daily_peaks (ts TIMESTAMP, device_id STRING, priority INT) WITH (
  connection = 'plant',
  dbtable_expr = 'concat(''test_tb_'', date_format(ts, ''yyyy_MM_dd''))'
);

CREATE QUERY store_peaks AS
  INSERT INTO daily_peaks
  SELECT window.end, device_id, max(priority)
  FROM readings GROUP BY window(ts, '5 seconds'), device_id;

-- Wait until what is in the topic now has been stored, and read one day back.
FLUSH;
CREATE TABLE new_year WITH (connection = 'plant', dbtable = 'test_tb_2026_01_01');
SELECT * FROM new_year ORDER BY ts, device_id;
