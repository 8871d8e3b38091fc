-- Nexmark on rillway. Every table but side_input has a 4 s watermark on date_time.
-- The mode is APPEND unless a query has a `mode` line. One with `partitions` writes CSV files, whose
-- columns its `files` line gives.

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
-- mode: CHANGES
SELECT category, SUM(price) DIV COUNT(*) AS avg_price
FROM (
  SELECT a.category, MAX(b.price) AS price
  FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
  GROUP BY a.id, a.category
) GROUP BY category;

-- query: q5
WITH counts AS (
  SELECT window_start, window_end, auction, COUNT(*) AS bids
  FROM TABLE(HOP(TABLE bid, DESCRIPTOR(date_time), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
  GROUP BY window_start, window_end, auction
), peaks AS (
  SELECT window_start, window_end, MAX(bids) AS bids FROM counts GROUP BY window_start, window_end
)
SELECT c.window_start, c.window_end, c.auction, c.bids
FROM counts c JOIN peaks p
  ON c.window_start = p.window_start AND c.window_end = p.window_end AND c.bids = p.bids;

-- query: q6
-- mode: CHANGES
WITH sales AS (
  SELECT a.id, a.seller, a.expires, MAX(b.price) AS price
  FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
  GROUP BY a.id, a.seller, a.expires
)
SELECT seller, SUM(price) DIV COUNT(*) AS avg_price
FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY seller ORDER BY expires DESC, id DESC) AS place
  FROM sales
) WHERE place <= 10 GROUP BY seller;

-- query: q7
WITH windowed AS (
  SELECT * FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
), peaks AS (
  SELECT window_start, window_end, MAX(price) AS price
  FROM windowed GROUP BY window_start, window_end
)
SELECT b.window_end, b.auction, b.bidder, b.price, b.date_time, b.extra
FROM windowed b JOIN peaks p
  ON b.window_start = p.window_start AND b.window_end = p.window_end AND b.price = p.price;

-- query: q8
WITH people AS (
  SELECT window_start, window_end, id, name
  FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end, id, name
), sellers AS (
  SELECT window_start, window_end, seller
  FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(date_time), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end, seller
)
SELECT p.window_start, p.window_end, p.id, p.name
FROM people p JOIN sellers s
  ON p.window_start = s.window_start AND p.window_end = s.window_end AND p.id = s.seller;

-- query: q9
-- mode: CHANGES
SELECT id, item_name, description, initial_bid, reserve, expires, seller, category, extra,
  bidder, price, bid_time, bid_extra
FROM (
  SELECT a.*, b.bidder, b.price, b.date_time AS bid_time, b.extra AS bid_extra,
    ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time, b.extra) AS place
  FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
) WHERE place = 1;

-- query: q10
-- files: auction BIGINT, bidder BIGINT, price BIGINT, date_time TIMESTAMP, extra STRING
-- partitions: dt, hm
SELECT auction, bidder, price, date_time, extra,
  date_format(date_time, 'yyyy-MM-dd') AS dt, date_format(date_time, 'HH:mm') AS hm
FROM bid;

-- query: q11
SELECT session_window.start AS window_start, session_window.end AS window_end,
  bidder, COUNT(*) AS bids
FROM bid GROUP BY session_window(date_time, '10 seconds'), bidder;

-- query: q12
-- mode: CHANGES
SELECT window.start AS window_start, window.end AS window_end, bidder, COUNT(*) AS bids
FROM bid GROUP BY window(now(), '10 seconds'), bidder;

-- query: q13
SELECT b.auction, b.bidder, b.price, b.date_time, s.side_value
FROM bid b JOIN side_input FOR SYSTEM_TIME AS OF now() AS s ON MOD(b.auction, 10000) = s.side_key;

-- query: q14
SELECT auction, bidder, 0.908 * price AS price,
  CASE WHEN HOUR(date_time) BETWEEN 8 AND 18 THEN 'day'
    WHEN HOUR(date_time) <= 6 OR HOUR(date_time) >= 20 THEN 'night'
    ELSE 'other' END AS day_part,
  date_time, extra, CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', '')) AS c_count
FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000;

-- query: q15
-- mode: CHANGES
SELECT CAST(date_time AS DATE) AS bid_day,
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
FROM bid GROUP BY CAST(date_time AS DATE);

-- query: q16
-- mode: CHANGES
SELECT channel, CAST(date_time AS DATE) AS bid_day,
  MAX(date_format(date_time, 'HH:mm')) AS last_minute,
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
-- mode: CHANGES
SELECT auction, CAST(date_time AS DATE) AS bid_day,
  COUNT(*) AS bids,
  COUNT(*) FILTER (WHERE price < 10000) AS low_bids,
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS mid_bids,
  COUNT(*) FILTER (WHERE price >= 1000000) AS high_bids,
  MIN(price) AS min_price, MAX(price) AS max_price,
  SUM(price) DIV COUNT(*) AS avg_price, SUM(price) AS sum_price
FROM bid GROUP BY auction, CAST(date_time AS DATE);

-- query: q18
-- mode: CHANGES
SELECT auction, bidder, price, channel, url, date_time, extra
FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC) AS place
  FROM bid
) WHERE place = 1;

-- query: q19
-- mode: CHANGES
SELECT auction, bidder, price, channel, url, date_time, extra, place
FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bid
) WHERE place <= 10;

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
SELECT window.start AS window_start, window.end AS window_end,
  auction, MAX(price) AS max_price, COUNT(*) AS bids
FROM bid GROUP BY window(date_time, '10 seconds'), auction;

-- query: hop
SELECT window.start AS window_start, window.end AS window_end, auction, COUNT(*) AS bids
FROM bid GROUP BY window(date_time, '10 seconds', '2 seconds'), auction;

-- query: hot_key
SELECT window.start AS window_start, window.end AS window_end,
  lot, MAX(price) AS max_price, COUNT(*) AS bids
FROM (SELECT *, CASE WHEN price % 10 = 0 THEN auction ELSE 0 END AS lot FROM bid)
GROUP BY window(date_time, '10 seconds'), lot;
