"""Random queries and inputs. A stream must equal the bounded query over the rows not late."""
