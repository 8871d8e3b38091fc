//! `USING` and `NATURAL` as `ON`. DataFusion would show the left side's key even where only the
//! right side has a row.

use rillway_sql::ast::{BinaryOperator, Expr, Ident, Join, JoinConstraint, JoinOperator, Spanned};

use super::resolve::Scope;
use super::syntax;
use crate::{PlanError, Result, names};

/// Updates what `*` lists after `join`, whose sides begin at `left` and `right` in that list.
pub(super) fn merge_sides(
    join: &mut Join,
    scope: &mut Scope,
    left: usize,
    right: usize,
) -> Result<()> {
    use JoinOperator::*;
    let mut right = scope.listed.split_off(right);
    let mut left = scope.listed.split_off(left);
    let (constraint, keeps_left, keeps_right, key): (_, _, _, fn(Expr, Expr) -> Expr) =
        match &mut join.join_operator {
            Join(on) | Inner(on) | Left(on) | LeftOuter(on) | AsOf { constraint: on, .. } => {
                (Some(on), true, true, |left, _| left)
            }
            Right(on) | RightOuter(on) => (Some(on), true, true, |_, right| right),
            FullOuter(on) => (Some(on), true, true, |left, right| {
                syntax::call("coalesce", vec![left, right])
            }),
            LeftSemi(on) | LeftAnti(on) => (Some(on), true, false, |left, _| left),
            RightSemi(on) | RightAnti(on) => (Some(on), false, true, |_, right| right),
            _ => (None, true, true, |left, _| left),
        };
    let keys: Vec<Ident> = match &constraint {
        Some(JoinConstraint::Using(keys)) => keys
            .iter()
            .map(|key| Ident::with_span(key.span(), syntax::dotted(&syntax::parts(key))))
            .collect(),
        Some(JoinConstraint::Natural) => {
            let shared = left
                .iter()
                .filter(|(name, _)| right.iter().any(|(other, _)| names::same(name, other)));
            shared.map(|(name, _)| Ident::new(name)).collect()
        }
        _ => Vec::new(),
    };
    let mut equalities = Vec::new();
    for name in &keys {
        let ((spelling, left), (_, right)) = (take(&mut left, name)?, take(&mut right, name)?);
        scope
            .listed
            .push((spelling, key(left.clone(), right.clone())));
        equalities.push(binary(left, BinaryOperator::Eq, right));
    }
    if let Some(constraint @ (JoinConstraint::Using(_) | JoinConstraint::Natural)) = constraint {
        let condition = equalities
            .into_iter()
            .reduce(|a, b| binary(a, BinaryOperator::And, b));
        *constraint = condition.map_or(JoinConstraint::None, JoinConstraint::On);
        scope.merges_keys = true;
    }
    scope.listed.extend(left.into_iter().filter(|_| keeps_left));
    scope
        .listed
        .extend(right.into_iter().filter(|_| keeps_right));
    Ok(())
}

fn take(side: &mut Vec<(String, Expr)>, key: &Ident) -> Result<(String, Expr)> {
    let matches: Vec<_> = (0..side.len())
        .filter(|&index| names::same(&side[index].0, &key.value))
        .collect();
    let error = match matches[..] {
        [index] => return Ok(side.remove(index)),
        [] => PlanError::unknown_column(
            &key.value,
            side.iter().map(|(name, _)| name.clone()).collect(),
        ),
        _ => PlanError::invalid(format!(
            "one side of the join has two columns named \"{}\". Use ON.",
            key.value
        )),
    };
    Err(error.at(key.span))
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }
}
