//! Spark's expressions, as a sqlparser dialect.

use std::any::TypeId;

use sqlparser::ast::{
    BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, Interval, UnaryOperator, Value,
};
use sqlparser::dialect::{DatabricksDialect, Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::duration::interval_unit;
use crate::lexer::{is_word_part, numeral_end};
use crate::tokens::is_any_word;

type Parsed = Result<Expr, ParserError>;

/// Parse with `parse` and its kin: they also read Spark's strings and enforce the limits.
#[derive(Clone, Copy, Debug, Default)]
pub struct RillwayDialect;

macro_rules! enable {
    ($($feature:ident),* $(,)?) => {
        $(fn $feature(&self) -> bool { true })*
    };
}

impl Dialect for RillwayDialect {
    /// Only for this dialect does sqlparser read `array(…)` and `exists(…)` as calls.
    fn dialect(&self) -> TypeId {
        TypeId::of::<DatabricksDialect>()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        is_word_part(c) && !c.is_ascii_digit()
    }

    fn is_identifier_part(&self, c: char) -> bool {
        is_word_part(c)
    }

    enable!(
        allow_extract_custom,
        supports_bitwise_shift_operators,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_interval_options,
        supports_lambda_functions,
        supports_long_type_as_bigint,
        supports_map_literal_with_angle_brackets,
        supports_order_by_all,
        supports_parens_around_table_factor,
        supports_select_expr_star,
        supports_select_item_multi_column_alias,
        supports_select_wildcard_except,
        supports_string_literal_concatenation,
        supports_struct_literal,
        supports_table_versioning,
        supports_values_as_table_factor,
    );

    fn is_select_item_alias(&self, explicit: bool, word: &Keyword, parser: &mut Parser) -> bool {
        explicit || (self.is_column_alias(word, parser) && !starts_own_clause(parser))
    }

    fn is_table_factor_alias(&self, explicit: bool, word: &Keyword, parser: &mut Parser) -> bool {
        explicit || (self.is_table_alias(word, parser) && !starts_own_clause(parser))
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_token_ref().token {
            Token::StringConcat => Some(Ok(self.prec_value(Precedence::PlusMinus))),
            Token::ShiftLeft | Token::ShiftRight => Some(Ok(self.prec_value(Precedence::Xor))),
            _ => None,
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed> {
        match &parser.peek_token_ref().token {
            Token::Number(..) => typed_number(parser, ""),
            Token::Minus => typed_number(parser, "-"),
            Token::ExclamationMark => {
                parser.advance_token();
                let operand = parser.parse_subexpr(self.prec_value(Precedence::UnaryNot));
                Some(operand.map(|operand| Expr::UnaryOp {
                    op: UnaryOperator::Not,
                    expr: Box::new(operand),
                }))
            }
            Token::Word(word) if word.keyword == Keyword::INTERVAL => Some(interval(parser)),
            Token::Word(word)
                if word.keyword == Keyword::STRUCT
                    && parser.peek_nth_token_ref(1).token == Token::LParen =>
            {
                Some(struct_values(parser))
            }
            // sqlparser tries `position(a IN b)` first, which doubles the time at each nested call.
            Token::Word(word) if word.keyword == Keyword::POSITION && has_two_arguments(parser) => {
                Some(
                    parser
                        .parse_object_name(false)
                        .and_then(|name| parser.parse_function(name)),
                )
            }
            _ => None,
        }
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed> {
        let divides = parser.parse_keyword(Keyword::DIV);
        if !divides && !parser.consume_token(&Token::Spaceship) {
            return None;
        }
        Some(parser.parse_subexpr(precedence).map(|right| {
            let (left, right) = (Box::new(left.clone()), Box::new(right));
            let op = BinaryOperator::MyIntegerDivide;
            match divides {
                true => Expr::BinaryOp { left, op, right },
                false => Expr::IsNotDistinctFrom(left, right),
            }
        }))
    }
}

/// `struct(…)`, whose values may be `*` and `t.*`.
fn struct_values(parser: &mut Parser) -> Parsed {
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let value = |parser: &mut Parser| {
        let expr = parser.parse_wildcard_expr()?;
        Ok(match parser.parse_keyword(Keyword::AS) {
            true => Expr::Named {
                expr: Box::new(expr),
                name: parser.parse_identifier()?,
            },
            false => expr,
        })
    };
    let values = parser.parse_comma_separated0(value, Token::RParen)?;
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Struct {
        values,
        fields: Vec::new(),
    })
}

/// Whether the word just read, which could be an alias, starts one of our clauses.
fn starts_own_clause(parser: &Parser) -> bool {
    is_any_word(&parser.get_current_token().token, &["EMIT", "TRIGGER"])
        && matches!(parser.peek_token_ref().token, Token::Word(_))
        && !parser.peek_keyword(Keyword::FROM)
}

/// Whether the next word is followed by parentheses with a comma directly inside them.
fn has_two_arguments(parser: &Parser) -> bool {
    let mut depth = 0;
    (parser.index() + 1..)
        .map(|index| &parser.token_at(index).token)
        .map_while(|token| {
            depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
            (depth > 0 && *token != Token::EOF).then_some((depth, token))
        })
        .any(|found| found == (1, &Token::Comma))
}

/// A number with a type suffix. It takes its sign, since `-128Y` fits and `128Y` does not.
fn typed_number(parser: &mut Parser, sign: &str) -> Option<Parsed> {
    let next = parser.peek_nth_token_ref(sign.len());
    let Token::Number(text, _) = &next.token else {
        return None;
    };
    let (numeral, suffix) = text.split_at(numeral_end(text));
    let is_whole = numeral.bytes().all(|byte| byte.is_ascii_digit());
    let data_type = match suffix.to_ascii_uppercase().as_str() {
        "" => return None,
        "L" if is_whole => Some(DataType::BigInt(None)),
        "S" if is_whole => Some(DataType::SmallInt(None)),
        "Y" if is_whole => Some(DataType::TinyInt(None)),
        "D" => Some(DataType::Double(ExactNumberInfo::None)),
        "F" => Some(DataType::Float(ExactNumberInfo::None)),
        "BD" => is_whole.then_some(DataType::Decimal(ExactNumberInfo::PrecisionAndScale(
            numeral.len() as u64,
            0,
        ))),
        _ => return Some(parser.expected_ref("a whole number before this suffix", next)),
    };
    let mut number = Expr::Value(Value::Number(numeral.to_owned(), false).with_span(next.span));
    if parser.consume_token(&Token::Minus) {
        number = Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr: Box::new(number),
        };
    }
    parser.advance_token();
    Some(Ok(match data_type {
        None => number,
        Some(data_type) => Expr::Cast {
            kind: CastKind::Cast,
            expr: Box::new(number),
            data_type,
            format: None,
        },
    }))
}

/// The amount that is `skip` tokens ahead, and how many tokens it takes.
fn peek_amount(parser: &Parser, skip: usize) -> Option<(String, usize)> {
    let ahead = |n| &parser.peek_nth_token_ref(skip + n).token;
    match (ahead(0), ahead(1)) {
        (Token::Number(text, _) | Token::SingleQuotedString(text), _) => Some((text.clone(), 1)),
        (Token::Minus, Token::Number(text, _) | Token::SingleQuotedString(text)) => {
            let negated = text
                .strip_prefix('-')
                .map_or(format!("-{text}"), str::to_owned);
            Some((negated, 2))
        }
        _ => None,
    }
}

fn peek_unit(parser: &Parser, skip: usize) -> Option<&'static str> {
    match &parser.peek_nth_token_ref(skip).token {
        Token::Word(word) if word.quote_style.is_none() => interval_unit(&word.value),
        _ => None,
    }
}

fn skip(parser: &mut Parser, tokens: usize) {
    (0..tokens).for_each(|_| parser.advance_token());
}

fn interval(parser: &mut Parser) -> Parsed {
    let Some((mut text, length)) = peek_amount(parser, 1) else {
        return parser.parse_identifier().map(Expr::Identifier);
    };
    let span = parser.peek_nth_token_ref(length).span;
    skip(parser, 1 + length);
    let (mut leading_field, mut last_field) = (None, None);
    match peek_unit(parser, 0) {
        Some(_) if is_any_word(&parser.peek_nth_token_ref(1).token, &["TO"]) => {
            leading_field = Some(parser.parse_date_time_field()?);
            parser.advance_token();
            last_field = Some(parser.parse_date_time_field()?);
        }
        Some(unit) => {
            parser.advance_token();
            text = format!("{text} {unit}");
            while let Some((amount, length)) = peek_amount(parser, 0)
                && let Some(unit) = peek_unit(parser, length)
            {
                skip(parser, length + 1);
                text.push_str(&format!(" {amount} {unit}"));
            }
        }
        None if text.contains(char::is_alphabetic) => {}
        None => return parser.expected_ref("a unit, such as SECOND", parser.peek_token_ref()),
    }
    Ok(Expr::Interval(Interval {
        value: Box::new(Expr::Value(Value::SingleQuotedString(text).with_span(span))),
        leading_field,
        leading_precision: None,
        last_field,
        fractional_seconds_precision: None,
    }))
}
