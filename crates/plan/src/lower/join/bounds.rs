//! Reads time bounds out of conditions.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use crate::lower::lineage::split_offset;

/// `low <= high + slack`, in microseconds.
#[derive(Clone, Copy)]
pub(crate) struct Bound<'e> {
    pub low: &'e Expr,
    pub high: &'e Expr,
    pub slack: i64,
    /// It is one half of an equality.
    pub equal: bool,
}

impl<'e> Bound<'e> {
    /// What a comparison such as `a <= b + INTERVAL …` or `a - b < INTERVAL …` says.
    pub fn of(condition: &'e Expr) -> Vec<Self> {
        match condition {
            Expr::Alias(alias) => Self::of(&alias.expr),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => Self::between(left, *op, right),
            _ => Vec::new(),
        }
    }

    pub fn between(left: &'e Expr, op: Operator, right: &'e Expr) -> Vec<Self> {
        let mut difference = Sum::default();
        difference.add(left, 1);
        difference.add(right, -1);
        let (&[plus], &[minus]) = (
            difference.added.as_slice(),
            difference.subtracted.as_slice(),
        ) else {
            return Vec::new();
        };
        let (constant, equal) = (difference.constant, op == Operator::Eq);
        let at_most = |strict: i64| Self {
            low: plus,
            high: minus,
            slack: (-strict).saturating_sub(constant),
            equal,
        };
        let at_least = |strict: i64| Self {
            low: minus,
            high: plus,
            slack: constant.saturating_sub(strict),
            equal,
        };
        match op {
            Operator::Eq => vec![at_most(0), at_least(0)],
            Operator::LtEq => vec![at_most(0)],
            Operator::Lt => vec![at_most(1)],
            Operator::GtEq => vec![at_least(0)],
            Operator::Gt => vec![at_least(1)],
            _ => Vec::new(),
        }
    }
}

/// Terms and a constant length of time.
#[derive(Default)]
struct Sum<'e> {
    added: Vec<&'e Expr>,
    subtracted: Vec<&'e Expr>,
    constant: i64,
}

impl<'e> Sum<'e> {
    fn add(&mut self, expr: &'e Expr, sign: i64) {
        let (term, mut offset) = split_offset(expr);
        match term {
            Expr::Literal(ScalarValue::DurationMicrosecond(Some(length)), _) => {
                offset = offset.saturating_add(*length)
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Operator::Minus,
                right,
            }) => {
                self.add(left, sign);
                self.add(right, -sign);
            }
            _ if sign > 0 => self.added.push(term),
            _ => self.subtracted.push(term),
        }
        self.constant = self.constant.saturating_add(offset.saturating_mul(sign));
    }
}

pub(crate) fn is_instant(expr: &Expr, schema: &DFSchema) -> bool {
    matches!(
        expr.get_type(schema),
        Ok(DataType::Timestamp(TimeUnit::Microsecond, _))
    )
}

/// Whether `expr` reads columns, and only those of `schema`.
pub(crate) fn reads_only(expr: &Expr, schema: &DFSchema) -> bool {
    let columns = expr.column_refs();
    !columns.is_empty()
        && !expr.is_volatile()
        && columns.iter().all(|column| schema.has_column(column))
}
