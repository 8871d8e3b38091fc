-- Moves a job here without a gap: reads the topic `payments` from a moment in the past, writes
-- what is there now to `large_payments`, and ends with a checkpoint in the data directory.
--   rillway run sql-examples/start_at_timestamp.sql --data-dir rillway-data
--   rillway run sql-examples/start_at_timestamp_resume.sql --data-dir rillway-data
-- Records look like {"id": 1, "amount": 250}.

CREATE CONNECTION broker WITH (connector = 'kafka', 'kafka.bootstrap.servers' = '127.0.0.1:9092');

-- A partition with nothing that recent starts at its end.
CREATE TABLE payments (id BIGINT, amount DECIMAL(12, 2)) WITH (
  connection = 'broker', subscribe = 'payments', format = 'json',
  startingTimestamp = '2026-01-01T10:00:00Z', startingOffsetsByTimestampStrategy = 'latest'
);

CREATE TABLE large_payments (id BIGINT, amount DECIMAL(12, 2)) WITH (
  connection = 'broker', topic = 'large_payments', format = 'json'
);

CREATE QUERY screen AS
  INSERT INTO large_payments SELECT * FROM payments WHERE amount >= 100
  TRIGGER AVAILABLE NOW;

AWAIT screen;
SELECT status, rows_in, rows_out FROM rillway.queries;
