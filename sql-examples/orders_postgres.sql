-- A stream of orders, joined with customers in PostgreSQL, keeps a table of totals there current:
--   scripts/database postgres start
--   RILLWAY_SECRET_DB=rillway rillway run sql-examples/orders_postgres.sql

CREATE CONNECTION shop WITH (
  connector = 'postgres', url = 'jdbc:postgresql://127.0.0.1:5432/rillway',
  user = 'rillway', password = SECRET db
);

-- The first insert creates each of these in the database. With a key, an insert is an upsert.
CREATE TABLE customers (id INT, country STRING, PRIMARY KEY (id))
  WITH (connection = 'shop', dbtable = 'customers');
CREATE TABLE revenue (country STRING, orders BIGINT, total DECIMAL(12, 2), PRIMARY KEY (country))
  WITH (connection = 'shop', dbtable = 'revenue');

INSERT INTO customers VALUES (1, 'NO'), (2, 'PT'), (3, 'NO');

CREATE TABLE orders (customer_id INT, amount DECIMAL(10, 2));

CREATE QUERY keep_revenue AS
  INSERT INTO revenue
  SELECT c.country, count(*), sum(o.amount)
  FROM orders o JOIN customers c ON c.id = o.customer_id
  GROUP BY c.country;

INSERT INTO orders VALUES (1, 20.00), (2, 7.50);
INSERT INTO orders VALUES (3, 12.25);

-- NO has 2 orders worth 32.25, and PT has 1 worth 7.50.
FLUSH;
SELECT * FROM revenue ORDER BY country;
DROP QUERY keep_revenue;
