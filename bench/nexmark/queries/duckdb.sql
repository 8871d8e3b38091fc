-- The right answers, as batch queries.
-- A `compare` line lists the columns that stay the same however a tie is broken.
-- A `fold` line sums an engine's rows over windows that depend on the wall clock.
-- A `clock` line lists the tables whose watermarks close the windows, if not bid alone.

-- query: q0
SELECT auction, bidder, price, date_time, extra FROM bid;

-- query: q1
SELECT auction, bidder, 0.908 * price AS price, date_time, extra FROM bid;

-- query: q2
SELECT auction, price FROM bid WHERE auction % 123 = 0;

-- query: q3
SELECT p.name, p.city, p.state, a.id
FROM auction a JOIN person p ON a.seller = p.id
WHERE a.category = 10 AND p.state IN ('CA', 'ID', 'OR');

-- query: q4
SELECT category, SUM(price) // COUNT(*) AS avg_price
FROM (
  SELECT a.category, MAX(b.price) AS price
  FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
  GROUP BY a.id, a.category
) GROUP BY category;

-- query: q5
SELECT time_bucket(INTERVAL 2 SECOND, date_time) - to_seconds(back) AS window_start,
  window_start + INTERVAL 10 SECOND AS window_end, auction, COUNT(*) AS bids
FROM bid, range(0, 10, 2) AS hops(back)
GROUP BY window_start, auction
QUALIFY bids = MAX(bids) OVER (PARTITION BY window_start);

-- query: q6
WITH sales AS (
  SELECT a.id, a.seller, a.expires, MAX(b.price) AS price
  FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
  GROUP BY a.id, a.seller, a.expires
)
SELECT seller, SUM(price) // COUNT(*) AS avg_price
FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY seller ORDER BY expires DESC, id DESC) AS place
  FROM sales
) WHERE place <= 10 GROUP BY seller;

-- query: q7
SELECT time_bucket(INTERVAL 10 SECOND, date_time) + INTERVAL 10 SECOND AS window_end,
  auction, bidder, price, date_time, extra
FROM bid
QUALIFY price = MAX(price) OVER (PARTITION BY window_end);

-- query: q8
-- clock: person auction
SELECT DISTINCT time_bucket(INTERVAL 10 SECOND, p.date_time) AS window_start,
  window_start + INTERVAL 10 SECOND AS window_end, p.id, p.name
FROM person p JOIN auction a ON a.seller = p.id
  AND time_bucket(INTERVAL 10 SECOND, a.date_time) = time_bucket(INTERVAL 10 SECOND, p.date_time);

-- query: q9
SELECT id, item_name, description, initial_bid, reserve, expires, seller, category, extra,
  bidder, price, bid_time, bid_extra
FROM (
  SELECT a.*, b.bidder, b.price, b.date_time AS bid_time, b.extra AS bid_extra,
    ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time, b.extra) AS place
  FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
) WHERE place = 1;

-- query: q10
-- partitions: dt, hm
SELECT auction, bidder, price, date_time, extra,
  strftime(date_time, '%Y-%m-%d') AS dt, strftime(date_time, '%H:%M') AS hm
FROM bid;

-- query: q11
WITH gaps AS (
  SELECT bidder, date_time,
    date_time - LAG(date_time) OVER (PARTITION BY bidder ORDER BY date_time) AS gap
  FROM bid
), numbered AS (
  SELECT bidder, date_time,
    COUNT(*) FILTER (gap > INTERVAL 10 SECOND) OVER (PARTITION BY bidder ORDER BY date_time) AS visit
  FROM gaps
)
SELECT MIN(date_time) AS window_start, MAX(date_time) + INTERVAL 10 SECOND AS window_end,
  bidder, COUNT(*) AS bids
FROM numbered GROUP BY bidder, visit;

-- query: q12
-- fold: bidder, SUM(bids) AS bids
SELECT bidder, COUNT(*) AS bids FROM bid GROUP BY bidder;

-- query: q13
SELECT b.auction, b.bidder, b.price, b.date_time, s.side_value
FROM bid b JOIN side_input s ON MOD(b.auction, 10000) = s.side_key;

-- query: q14
SELECT auction, bidder, 0.908 * price AS price,
  CASE WHEN HOUR(date_time) BETWEEN 8 AND 18 THEN 'day'
    WHEN HOUR(date_time) <= 6 OR HOUR(date_time) >= 20 THEN 'night'
    ELSE 'other' END AS day_part,
  date_time, extra, CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', '')) AS c_count
FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000;

-- query: q15
SELECT date_time::DATE AS bid_day,
  COUNT(*) AS bids,
  COUNT(*) FILTER (price < 10000) AS low_bids,
  COUNT(*) FILTER (price BETWEEN 10000 AND 999999) AS mid_bids,
  COUNT(*) FILTER (price >= 1000000) AS high_bids,
  COUNT(DISTINCT bidder) AS bidders,
  COUNT(DISTINCT bidder) FILTER (price < 10000) AS low_bidders,
  COUNT(DISTINCT bidder) FILTER (price BETWEEN 10000 AND 999999) AS mid_bidders,
  COUNT(DISTINCT bidder) FILTER (price >= 1000000) AS high_bidders,
  COUNT(DISTINCT auction) AS auctions,
  COUNT(DISTINCT auction) FILTER (price < 10000) AS low_auctions,
  COUNT(DISTINCT auction) FILTER (price BETWEEN 10000 AND 999999) AS mid_auctions,
  COUNT(DISTINCT auction) FILTER (price >= 1000000) AS high_auctions
FROM bid GROUP BY bid_day;

-- query: q16
SELECT channel, CAST(date_time AS DATE) AS bid_day,
  MAX(strftime(date_time, '%H:%M')) AS last_minute,
  COUNT(*) AS bids,
  COUNT(*) FILTER (WHERE price < 10000) AS low_bids,
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS mid_bids,
  COUNT(*) FILTER (WHERE price >= 1000000) AS high_bids,
  COUNT(DISTINCT bidder) AS bidders,
  COUNT(DISTINCT bidder) FILTER (WHERE price < 10000) AS low_bidders,
  COUNT(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000) AS mid_bidders,
  COUNT(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS high_bidders,
  COUNT(DISTINCT auction) AS auctions,
  COUNT(DISTINCT auction) FILTER (WHERE price < 10000) AS low_auctions,
  COUNT(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000) AS mid_auctions,
  COUNT(DISTINCT auction) FILTER (WHERE price >= 1000000) AS high_auctions
FROM bid GROUP BY channel, CAST(date_time AS DATE);

-- query: q17
SELECT auction, date_time::DATE AS bid_day,
  COUNT(*) AS bids,
  COUNT(*) FILTER (price < 10000) AS low_bids,
  COUNT(*) FILTER (price BETWEEN 10000 AND 999999) AS mid_bids,
  COUNT(*) FILTER (price >= 1000000) AS high_bids,
  MIN(price) AS min_price, MAX(price) AS max_price,
  SUM(price) // COUNT(*) AS avg_price, SUM(price) AS sum_price
FROM bid GROUP BY auction, bid_day;

-- query: q18
-- compare: auction, bidder, date_time
SELECT * FROM bid
QUALIFY ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC) = 1;

-- query: q19
-- compare: auction, price, place
SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC) AS place
FROM bid QUALIFY place <= 10;

-- query: q20
SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.date_time, b.extra, a.item_name,
  a.description, a.initial_bid, a.reserve, a.expires, a.seller, a.category, a.extra AS auction_extra
FROM bid b JOIN auction a ON b.auction = a.id WHERE a.category = 10;

-- query: q21
SELECT * FROM (
  SELECT auction, bidder, price, channel,
    CASE LOWER(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1'
      WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
      ELSE REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2) END AS channel_id
  FROM bid
) WHERE channel_id <> '';

-- query: q22
SELECT auction, bidder, price, channel, split_part(url, '/', 4) AS dir1,
  split_part(url, '/', 5) AS dir2, split_part(url, '/', 6) AS dir3
FROM bid;

-- query: tumble
SELECT time_bucket(INTERVAL 10 SECOND, date_time) AS window_start,
  window_start + INTERVAL 10 SECOND AS window_end,
  auction, MAX(price) AS max_price, COUNT(*) AS bids
FROM bid GROUP BY window_start, auction;

-- query: hop
SELECT time_bucket(INTERVAL 2 SECOND, date_time) - to_seconds(back) AS window_start,
  window_start + INTERVAL 10 SECOND AS window_end, auction, COUNT(*) AS bids
FROM bid, range(0, 10, 2) AS hops(back)
GROUP BY window_start, auction;

-- query: hot_key
SELECT time_bucket(INTERVAL 10 SECOND, date_time) AS window_start,
  window_start + INTERVAL 10 SECOND AS window_end,
  CASE WHEN price % 10 = 0 THEN auction ELSE 0 END AS lot, MAX(price) AS max_price, COUNT(*) AS bids
FROM bid GROUP BY window_start, lot;
