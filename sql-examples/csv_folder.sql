-- People by decade of age, from a folder of CSV files with `;` between their cells. From the
-- project's root:
--   rillway run sql-examples/csv_folder.sql

CREATE TABLE people (name STRING, age INT)
WITH (connector = 'files', path = 'sql-examples/people', format = 'csv', sep = ';');

-- Gives 20: 2, 30: 1, 40: 1, and NULL: 1 for the empty age. Without the trigger, the query would
-- go on, and count each file that is put into the folder.
SELECT age DIV 10 * 10 AS decade, count(*) AS people
FROM people
GROUP BY 1
EMIT COMPLETE TRIGGER AVAILABLE NOW;
