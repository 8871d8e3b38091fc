-- Running counts of the words typed into a socket. In one terminal:
--   nc -lk 9999
-- and in another:
--   rillway run sql-examples/socket_word_count.sql
-- Typing "apache spark" and then "apache hadoop" prints apache 2, hadoop 1 and spark 1.

-- Each line is a row, with the one column `value`.
CREATE TABLE lines WITH (connector = 'socket', host = '127.0.0.1', port = 9999);

CREATE TABLE screen WITH (connector = 'console');

-- COMPLETE prints the whole result each time that it changes.
CREATE QUERY word_counts AS
INSERT INTO screen
SELECT word, count(*) AS count
FROM (SELECT explode(split(value, ' ')) AS word FROM lines)
GROUP BY word
EMIT COMPLETE;
