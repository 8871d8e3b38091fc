-- Splits the topic `logs` by level, into `logs.error`, `logs.info` and so on, exactly once:
--   rillway run sql-examples/route_by_row.sql --data-dir rillway-data
-- Records look like {"level": "ERROR", "message": "disk full"}. Each run takes what is new.

CREATE CONNECTION broker WITH (connector = 'kafka', 'kafka.bootstrap.servers' = '127.0.0.1:9092');

CREATE TABLE logs (level STRING, message STRING) WITH (
  connection = 'broker', subscribe = 'logs', startingOffsets = 'earliest', format = 'json'
);

-- With no option `topic`, each row goes to the topic that it names.
CREATE TABLE routed (message STRING, destination STRING METADATA FROM 'topic') WITH (
  connection = 'broker', format = 'json'
);

-- A level that makes no valid name is set aside in rillway.rejected_rows.
CREATE QUERY route WITH (on_error = 'dead_letter') AS
  INSERT INTO routed SELECT message, 'logs.' || lower(coalesce(level, 'unknown')) FROM logs
  TRIGGER AVAILABLE NOW;
