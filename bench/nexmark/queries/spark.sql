-- Nexmark on Spark Structured Streaming. Every table but side_input has a 4 s watermark on date_time.
-- A query with a `key` line runs in update mode, and its rows replace earlier ones with that key.
-- Streams have neither ROW_NUMBER nor COUNT(DISTINCT), so max_by, min_by and collect_set stand in.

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
-- unsupported: Spark cannot aggregate the changing result of another aggregate on a stream

-- query: q5
SELECT window.start AS window_start, window.end AS window_end,
  inline(filter(auctions, one -> one.bids = most))
FROM (
  SELECT window, MAX(bids) AS most, collect_list(struct(auction, bids)) AS auctions
  FROM (
    SELECT window, auction, COUNT(*) AS bids
    FROM bid GROUP BY auction, window(date_time, '10 seconds', '2 seconds')
  ) GROUP BY window
);

-- query: q6
-- unsupported: Spark cannot aggregate the changing result of another aggregate on a stream

-- query: q7
-- A side of a join may have one event-time column, so the bid's own passes through as a number.
SELECT top.window.end AS window_end, auction, bidder, price,
  timestamp_millis(millis) AS date_time, extra
FROM (
  SELECT window(date_time, '10 seconds'), auction, bidder, price, extra,
    unix_millis(date_time) AS millis
  FROM bid
) bids JOIN (
  SELECT window, MAX(price) AS most FROM bid GROUP BY window(date_time, '10 seconds')
) top ON bids.window = top.window AND price = most;

-- query: q8
SELECT p.window.start AS window_start, p.window.end AS window_end, id, name
FROM (SELECT window, id, name FROM person GROUP BY id, name, window(date_time, '10 seconds')) p
JOIN (SELECT window, seller FROM auction GROUP BY seller, window(date_time, '10 seconds')) a
  ON p.window = a.window AND id = seller;

-- query: q9
-- key: id
SELECT id, winner.*
FROM (
  SELECT a.id, min_by(
    struct(item_name, description, initial_bid, reserve, expires, seller, category, a.extra,
      bidder, price, b.date_time AS bid_time, b.extra AS bid_extra),
    struct(-price, b.date_time, b.extra)) AS winner
  FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
  GROUP BY a.id
);

-- query: q10
-- partitions: dt, hm
SELECT auction, bidder, price, date_time, extra,
  date_format(date_time, 'yyyy-MM-dd') AS dt, date_format(date_time, 'HH:mm') AS hm
FROM bid;

-- query: q11
SELECT session_window.start AS window_start, session_window.end AS window_end,
  bidder, COUNT(*) AS bids
FROM bid GROUP BY session_window(date_time, '10 seconds'), bidder;

-- query: q12
-- key: window_start, bidder
SELECT window.start AS window_start, window.end AS window_end, bidder, COUNT(*) AS bids
FROM bid GROUP BY window(now(), '10 seconds'), bidder;

-- query: q13
SELECT /*+ BROADCAST(s) */ b.auction, b.bidder, b.price, b.date_time, s.side_value
FROM bid b JOIN side_input s ON MOD(b.auction, 10000) = s.side_key;

-- query: q14
SELECT auction, bidder, 0.908 * price AS price,
  CASE WHEN HOUR(date_time) BETWEEN 8 AND 18 THEN 'day'
    WHEN HOUR(date_time) <= 6 OR HOUR(date_time) >= 20 THEN 'night'
    ELSE 'other' END AS day_part,
  date_time, extra, CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', '')) AS c_count
FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000;

-- query: q15
-- key: bid_day
SELECT CAST(date_time AS DATE) AS bid_day,
  COUNT(*) AS bids,
  COUNT(*) FILTER (WHERE price < 10000) AS low_bids,
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS mid_bids,
  COUNT(*) FILTER (WHERE price >= 1000000) AS high_bids,
  size(collect_set(bidder)) AS bidders,
  size(collect_set(bidder) FILTER (WHERE price < 10000)) AS low_bidders,
  size(collect_set(bidder) FILTER (WHERE price >= 10000 AND price < 1000000)) AS mid_bidders,
  size(collect_set(bidder) FILTER (WHERE price >= 1000000)) AS high_bidders,
  size(collect_set(auction)) AS auctions,
  size(collect_set(auction) FILTER (WHERE price < 10000)) AS low_auctions,
  size(collect_set(auction) FILTER (WHERE price >= 10000 AND price < 1000000)) AS mid_auctions,
  size(collect_set(auction) FILTER (WHERE price >= 1000000)) AS high_auctions
FROM bid GROUP BY CAST(date_time AS DATE);

-- query: q16
-- key: channel, bid_day
SELECT channel, CAST(date_time AS DATE) AS bid_day,
  MAX(date_format(date_time, 'HH:mm')) AS last_minute,
  COUNT(*) AS bids,
  COUNT(*) FILTER (WHERE price < 10000) AS low_bids,
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS mid_bids,
  COUNT(*) FILTER (WHERE price >= 1000000) AS high_bids,
  size(collect_set(bidder)) AS bidders,
  size(collect_set(bidder) FILTER (WHERE price < 10000)) AS low_bidders,
  size(collect_set(bidder) FILTER (WHERE price >= 10000 AND price < 1000000)) AS mid_bidders,
  size(collect_set(bidder) FILTER (WHERE price >= 1000000)) AS high_bidders,
  size(collect_set(auction)) AS auctions,
  size(collect_set(auction) FILTER (WHERE price < 10000)) AS low_auctions,
  size(collect_set(auction) FILTER (WHERE price >= 10000 AND price < 1000000)) AS mid_auctions,
  size(collect_set(auction) FILTER (WHERE price >= 1000000)) AS high_auctions
FROM bid GROUP BY channel, CAST(date_time AS DATE);

-- query: q17
-- key: auction, bid_day
SELECT auction, CAST(date_time AS DATE) AS bid_day,
  COUNT(*) AS bids,
  COUNT(*) FILTER (WHERE price < 10000) AS low_bids,
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS mid_bids,
  COUNT(*) FILTER (WHERE price >= 1000000) AS high_bids,
  MIN(price) AS min_price, MAX(price) AS max_price,
  SUM(price) DIV COUNT(*) AS avg_price, SUM(price) AS sum_price
FROM bid GROUP BY auction, CAST(date_time AS DATE);

-- query: q18
-- key: bidder, auction
SELECT bidder, auction, newest.*
FROM (
  SELECT bidder, auction, max_by(struct(date_time, price, channel, url, extra), date_time) AS newest
  FROM bid GROUP BY bidder, auction
);

-- query: q19
-- key: auction, place
SELECT auction, one.*, above + 1 AS place
FROM (
  SELECT auction,
    posexplode(max_by(struct(price, bidder, date_time, channel, url, extra), price, 10)) AS (above, one)
  FROM bid GROUP BY auction
);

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
