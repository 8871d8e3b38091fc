-- Writes a few readings to Kafka, for readings.sql.

CREATE TABLE feed (device_id STRING, priority INT, rdate STRING) WITH (
  connector = 'kafka', 'kafka.bootstrap.servers' = '127.0.0.1:9092',
  topic = 'readings', format = 'json'
);

INSERT INTO feed VALUES
  ('pump', 2, '20260101100001250'),
  ('valve', 1, '20260101100002000'),
  ('pump', 7, '20260101100004900'),
  ('pump', 3, '20260101100006100'),
  ('valve', 5, '20260101100003500'),
  ('valve', 4, '20260101100016000');
