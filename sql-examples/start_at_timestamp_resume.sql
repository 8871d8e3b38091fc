-- Carries on from the checkpoint that start_at_timestamp.sql left, until Ctrl-C. The starting
-- timestamp no longer counts: each partition goes on from its stored offset.

ALTER QUERY screen RESUME TRIGGER CONTINUOUS;
