//! Literals, casts and the other forms with a syntax of their own become calls.

use datafusion::common::Result;
use rillway_sql::ast::{
    AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr, Interval, Subscript,
    TrimWhereField, UnaryOperator, Value,
};

use super::build::{arguments, call, function_name, null, take, text};
use crate::error::refuse;
use crate::types::{STRING, data_type, type_name};

pub fn lower(expr: &mut Expr) -> Result<()> {
    spread_patterns(expr);
    let some = |expr: &mut Option<Box<Expr>>| expr.take().map(|expr| *expr);
    let negated_if = |negated: bool, test: Expr| match negated {
        true => Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr: Box::new(test),
        },
        false => test,
    };
    *expr = match expr {
        Expr::Value(literal) => match &literal.value {
            Value::Number(digits, _) => call("__number", [text(digits)]),
            _ => return Ok(()),
        },
        Expr::Interval(interval) => interval_call("__interval", interval),
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr,
        } => match expr.as_ref() {
            Expr::Value(literal) if matches!(literal.value, Value::Number(..)) => {
                call("__number", [text(format!("-{literal}"))])
            }
            _ => call("__negate", [take(expr)]),
        },
        Expr::UnaryOp {
            op: UnaryOperator::Plus,
            expr,
        } => call("positive", [take(expr)]),
        Expr::UnaryOp {
            op: UnaryOperator::BitwiseNot,
            expr,
        } => call("__not", [take(expr)]),
        Expr::TypedString(typed) => call(
            "__cast",
            [
                Expr::Value(typed.value.clone()),
                text(type_name(&data_type(&typed.data_type)?)),
            ],
        ),
        Expr::Cast {
            expr,
            data_type: to,
            ..
        } if has_suffix(expr) => call("__number", [text(expr), text(type_name(&data_type(to)?))]),
        Expr::Cast {
            kind,
            expr,
            data_type: to,
            format: None,
        } => {
            // Only here are the units of an interval still known.
            if let Expr::Interval(interval) = expr.as_ref() {
                match data_type(to)? {
                    STRING => **expr = interval_call("__interval_text", interval),
                    whole if whole.is_integer() => {
                        **expr = interval_call("__interval_count", interval)
                    }
                    _ => {}
                }
            }
            let lenient = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
            call(
                if lenient { "__try_cast" } else { "__cast" },
                [take(expr), text(type_name(&data_type(to)?))],
            )
        }
        Expr::Case {
            operand,
            conditions,
            else_result,
            ..
        } => {
            let name = if operand.is_some() {
                "__case_of"
            } else {
                "__case"
            };
            let branches = conditions
                .drain(..)
                .flat_map(|branch| [branch.condition, branch.result]);
            call(
                name,
                some(operand)
                    .into_iter()
                    .chain(branches)
                    .chain([some(else_result).unwrap_or_else(null)]),
            )
        }
        Expr::Extract { field, expr, .. } => call(
            "date_part",
            [text(field.to_string().trim_matches('\'')), take(expr)],
        ),
        Expr::Ceil { expr, field } => rounding("ceil", take(expr), field)?,
        Expr::Floor { expr, field } => rounding("floor", take(expr), field)?,
        Expr::Position { expr, r#in } => call("position", [take(expr), take(r#in)]),
        Expr::Substring {
            expr,
            substring_from,
            substring_for,
            ..
        } => {
            let from = some(substring_from).unwrap_or_else(|| call("__number", [text(1)]));
            call(
                "substring",
                [take(expr), from].into_iter().chain(some(substring_for)),
            )
        }
        Expr::Trim {
            trim_where,
            trim_what,
            expr,
            trim_characters,
        } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "ltrim",
                Some(TrimWhereField::Trailing) => "rtrim",
                _ => "trim",
            };
            call(
                name,
                some(trim_what)
                    .into_iter()
                    .chain([take(expr)])
                    .chain(trim_characters.take().unwrap_or_default()),
            )
        }
        Expr::Overlay {
            expr,
            overlay_what,
            overlay_from,
            overlay_for,
        } => call(
            "overlay",
            [take(expr), take(overlay_what), take(overlay_from)]
                .into_iter()
                .chain(some(overlay_for)),
        ),
        Expr::RLike {
            negated,
            expr,
            pattern,
            ..
        } => negated_if(*negated, call("rlike", [take(expr), take(pattern)])),
        Expr::Like {
            negated,
            any: false,
            expr,
            pattern,
            escape_char: Some(escape),
        } => negated_if(
            *negated,
            call("like", [take(expr), take(pattern), take(escape)]),
        ),
        Expr::ILike {
            negated,
            any: false,
            expr,
            pattern,
            escape_char: Some(escape),
        } => negated_if(
            *negated,
            call("ilike", [take(expr), take(pattern), take(escape)]),
        ),
        Expr::Array(array) => call("array", array.elem.drain(..)),
        Expr::Tuple(values) => call("struct", values.drain(..)),
        Expr::Struct { values, fields } if fields.is_empty() && !values.iter().any(is_wildcard) => {
            call("struct", values.drain(..))
        }
        Expr::Named { expr, name } => call("__named", [take(expr), text(&name.value)]),
        Expr::CompoundFieldAccess { root, access_chain } => {
            access_chain.drain(..).try_fold(take(root), access)?
        }
        _ => return Ok(()),
    };
    Ok(())
}

/// The parser gives `1L` as a cast of a number, whose span still covers the suffix.
fn has_suffix(number: &Expr) -> bool {
    match number {
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr,
        } => matches!(**expr, Expr::Value(_)) && has_suffix(expr),
        Expr::Value(literal) => {
            let width = literal
                .span
                .end
                .column
                .saturating_sub(literal.span.start.column);
            matches!(&literal.value, Value::Number(digits, _) if width > digits.len() as u64)
        }
        _ => false,
    }
}

fn is_wildcard(expr: &Expr) -> bool {
    matches!(expr, Expr::Wildcard(_) | Expr::QualifiedWildcard(..))
}

fn interval_call(name: &str, interval: &Interval) -> Expr {
    let amount = match interval.value.as_ref() {
        Expr::Value(literal) => literal
            .value
            .clone()
            .into_string()
            .unwrap_or_else(|| literal.to_string()),
        other => other.to_string(),
    };
    call(
        name,
        std::iter::once(text(amount)).chain(interval.leading_field.as_ref().map(text)),
    )
}

fn rounding(name: &str, value: Expr, field: &CeilFloorKind) -> Result<Expr> {
    Ok(match field {
        CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) => call(name, [value]),
        CeilFloorKind::DateTimeField(unit) if name == "floor" => {
            call("date_trunc", [text(unit), value])
        }
        CeilFloorKind::DateTimeField(unit) => {
            refuse!("CEIL(… TO {unit}) is not supported; use date_trunc and add an interval")
        }
        CeilFloorKind::Scale(scale) => call(name, [value, call("__number", [text(scale)])]),
    })
}

fn access(value: Expr, step: AccessExpr) -> Result<Expr> {
    Ok(match (value, step) {
        // Until the first subscript, a name may still be a table's or a column's.
        (Expr::Identifier(first), AccessExpr::Dot(Expr::Identifier(name))) => {
            Expr::CompoundIdentifier(vec![first, name])
        }
        (Expr::CompoundIdentifier(mut names), AccessExpr::Dot(Expr::Identifier(name))) => {
            names.push(name);
            Expr::CompoundIdentifier(names)
        }
        (value, AccessExpr::Dot(Expr::Identifier(name))) => {
            call("__field", [value, text(name.value)])
        }
        (value, AccessExpr::Dot(name @ Expr::Value(_))) => call("__field", [value, name]),
        (value, AccessExpr::Subscript(Subscript::Index { index })) => {
            call("__item", [value, index])
        }
        (_, AccessExpr::Subscript(_)) => {
            refuse!("an array cannot be sliced with [from:to]; use slice(array, start, length)")
        }
        (_, AccessExpr::Dot(other)) => {
            refuse!("expected a field name after the dot, but found {other}")
        }
    })
}

/// `LIKE ANY (a, b)` and `LIKE ALL (a, b)` become one test for each pattern.
fn spread_patterns(expr: &mut Expr) {
    let (Expr::Like { any, pattern, .. } | Expr::ILike { any, pattern, .. }) = expr else {
        return;
    };
    let (op, patterns) = match (std::mem::take(any), pattern.as_mut()) {
        (true, Expr::Tuple(patterns)) => (BinaryOperator::Or, std::mem::take(patterns)),
        (false, Expr::Function(list)) => {
            let op = match function_name(list).as_str() {
                "all" => BinaryOperator::And,
                "some" => BinaryOperator::Or,
                _ => return,
            };
            (op, arguments(list).map(take).collect())
        }
        _ => return,
    };
    let tests = patterns.into_iter().map(|one| {
        let mut test = expr.clone();
        if let Expr::Like { pattern, .. } | Expr::ILike { pattern, .. } = &mut test {
            **pattern = one;
        }
        test
    });
    let joined = tests.reduce(|left, right| Expr::BinaryOp {
        left: Box::new(left),
        op: op.clone(),
        right: Box::new(right),
    });
    if let Some(joined) = joined {
        *expr = Expr::Nested(Box::new(joined));
    }
}
