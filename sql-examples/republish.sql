-- Sends one customer's failed orders since a given time to `order_retries` again, byte for byte:
--   rillway run sql-examples/republish.sql
-- Records of `orders` look like {"status": "failed", "customer": {"id": 7}}. Others are passed over.

CREATE CONNECTION broker WITH (connector = 'kafka', 'kafka.bootstrap.servers' = '127.0.0.1:9092');

-- With no columns and no format, a table has the raw record.
CREATE TABLE orders WITH (connection = 'broker', subscribe = 'orders');
CREATE TABLE order_retries WITH (connection = 'broker', topic = 'order_retries');

INSERT INTO order_retries
SELECT key, value, headers
FROM (
  SELECT *, from_json(CAST(value AS STRING), 'status STRING, customer STRUCT<id: BIGINT>') AS parsed
  FROM orders WITH (
    startingTimestamp = '2026-01-01T10:00:00Z', startingOffsetsByTimestampStrategy = 'latest'
  )
)
WHERE parsed.status = 'failed' AND parsed.customer.id = 7;
