//! SQL text to statements, on sqlparser.
//!
//! Syntax that sqlparser lacks reaches the planner in these forms:
//!
//! | written | in the tree |
//! |---|---|
//! | `r WATERMARK ts DELAY OF INTERVAL '1' SECOND` | `(SELECT * FROM r WHERE __watermark(ts, 1000000)) AS r` |
//! | `TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), size))`, or without `TABLE(…)` | `TableFactor::Table` named `TUMBLE`, with the arguments `(SELECT * FROM t), ts, size` |
//! | `HOP` and `CUMULATE` | likewise |
//! | `SESSION(TABLE t PARTITION BY a, b, DESCRIPTOR(ts), gap)` | likewise, with the keys last: `(SELECT * FROM t), ts, gap, a, b` |
//! | `t WITH (k = 'v')` | `with_hints`, each `Identifier(k) = SingleQuotedString(v)` |
//! | `r'…'`, and strings with escapes | `SingleQuotedString`, unescaped |
//! | `INTERVAL 1 DAY 2 HOURS`, `INTERVAL '5' SECONDS` | an `Interval` of the string `'1 day 2 hour'` or `'5 second'`, with no field |
//! | `INTERVAL '1 02' DAY TO HOUR` | an `Interval` of that string, with both fields |
//! | `1L`, `1S`, `1Y`, `1D`, `1F`, `1BD` | a cast of the number |
//! | `a DIV b`, `a <=> b`, `!a` | `MyIntegerDivide`, `IsNotDistinctFrom`, `Not` |

mod dialect;
mod duration;
mod error;
mod lexer;
mod limits;
mod parser;
mod redact;
mod script;
mod statement;
mod strings;
#[cfg(test)]
mod tests;
mod tokens;

pub use dialect::RillwayDialect;
pub use duration::{interval_micros, parse_duration};
pub use error::{ParseError, nearest};
pub use lexer::{Lexeme, LexemeKind, lex};
pub use limits::{MAX_DEPTH, MAX_NESTING, MAX_STATEMENT_BYTES, check_tokens};
pub use parser::{KEYWORDS, parse, parse_at, parse_columns, parse_data_type, parse_expr};
pub use redact::{is_secret_option, redact, redact_value, secret_parts};
pub use script::{Piece, Place, find_place, is_complete, split};
pub use sqlparser::ast;
pub use statement::*;
pub use strings::{quote_name, quote_string};

/// The call that a `WATERMARK … DELAY OF` clause becomes.
pub const WATERMARK_FUNCTION: &str = "__watermark";
