-- Copies one Cosmos DB container to another. With the same --data-dir, each run copies what has
-- changed since the last:
--   RILLWAY_SECRET_COSMOS_KEY=... rillway run sql-examples/cosmos_copy.sql --data-dir copy

CREATE CONNECTION shop WITH (
  connector = 'cosmos',
  'spark.cosmos.accountEndpoint' = 'https://localhost:8081/',
  'spark.cosmos.accountKey' = SECRET cosmos_key,
  'spark.cosmos.database' = 'shop'
);

CREATE TABLE orders WITH (connection = 'shop', container = 'orders', 'changeFeed.startFrom' = 'Beginning');
CREATE TABLE archive WITH (connection = 'shop', container = 'archive', 'write.strategy' = 'ItemOverwrite');

CREATE QUERY copy AS INSERT INTO archive SELECT * FROM orders TRIGGER AVAILABLE NOW;
