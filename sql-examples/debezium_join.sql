-- Revenue by country, from a stream of purchases and Debezium's changes to a table of customers:
--   rillway run sql-examples/debezium_join.sql --data-dir rillway-data
-- Purchases look like {"customer_id": 1, "amount": 20}. Each run takes what is new in both topics,
-- and a customer who moves or is deleted takes the earlier purchases along.

CREATE CONNECTION broker WITH (connector = 'kafka', 'kafka.bootstrap.servers' = '127.0.0.1:9092');

CREATE TABLE customers (id BIGINT, country STRING, is_test BOOLEAN, PRIMARY KEY (id)) WITH (
  connection = 'broker', subscribe = 'shop.public.customers', format = 'debezium_json'
);

CREATE TABLE purchases (customer_id BIGINT, amount BIGINT) WITH (
  connection = 'broker', subscribe = 'purchases', startingOffsets = 'earliest', format = 'json'
);

CREATE VIEW real_customers AS SELECT id, country FROM customers WHERE is_test IS NOT TRUE;

CREATE MATERIALIZED VIEW revenue AS
  SELECT country, sum(amount) AS total
  FROM purchases JOIN real_customers ON customer_id = id
  GROUP BY country
  TRIGGER AVAILABLE NOW;

AWAIT revenue;
SELECT * FROM revenue ORDER BY country;
