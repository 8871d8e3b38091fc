//! Joins of two streams.

mod emit;
mod held;
mod lookup;
mod pack;
mod probe;
mod symmetric;
mod temporal;
#[cfg(test)]
mod tests;

use arrow::datatypes::SchemaRef;
use datafusion::common::JoinType;

use crate::evaluate::with_quotes;
use crate::sorted::{names_of, types_of, unbounded_state};
use crate::{Blueprint, Deadlines, Expr, Operator, Placement, Result, Routing, Timer};
pub use lookup::{LookupJoin, LookupTable};
pub use temporal::TemporalJoin;

/// One input of a [`Join`].
#[derive(Clone, Debug)]
pub struct JoinSide {
    pub input: SchemaRef,
    pub retracts: bool,
    pub keys: Vec<usize>,
    /// The columns that the result or the condition needs.
    pub columns: Vec<usize>,
    /// Whether rows are kept for later rows of the other input. A lookup's are not.
    pub kept: bool,
    /// When a row is late, because rows that it would match may have gone.
    pub late: Deadlines,
    /// When no further row of the other input can match a row.
    pub expires: Deadlines,
    /// Whether an unmatched row goes out once, as it expires, and not at once to be retracted.
    pub waits: bool,
}

/// Pairs the rows whose keys are equal and that meet a condition.
///
/// The result has the `columns` of the left and then of the right input, or for a semi, anti or
/// mark join those of one input, and the mark.
#[derive(Clone, Debug)]
pub struct Join {
    pub kind: JoinType,
    pub sides: [JoinSide; 2],
    /// Over the `columns` of the left and then of the right input.
    pub condition: Option<Expr>,
    /// Whether NULL keys equal each other, as in `INTERSECT`.
    pub nulls_match: bool,
    pub timer: Timer,
    pub state_ttl: Option<i64>,
    pub schema: SchemaRef,
}

/// Which of an input's rows are in the result on their own, not as half of a pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Solo {
    None,
    Unmatched,
    Matched,
    /// All, with a mark that tells whether they match.
    Marked,
}

impl Solo {
    pub fn of(kind: JoinType) -> [Self; 2] {
        match kind {
            JoinType::Inner => [Self::None, Self::None],
            JoinType::Left | JoinType::LeftAnti => [Self::Unmatched, Self::None],
            JoinType::Right | JoinType::RightAnti => [Self::None, Self::Unmatched],
            JoinType::Full => [Self::Unmatched, Self::Unmatched],
            JoinType::LeftSemi => [Self::Matched, Self::None],
            JoinType::RightSemi => [Self::None, Self::Matched],
            JoinType::LeftMark => [Self::Marked, Self::None],
            JoinType::RightMark => [Self::None, Self::Marked],
        }
    }

    fn shows(self, matched: bool) -> bool {
        match self {
            Self::None => false,
            Self::Unmatched => !matched,
            Self::Matched => matched,
            Self::Marked => true,
        }
    }
}

impl Join {
    /// Whether the result of such a join has columns of both inputs.
    pub fn pairs(kind: JoinType) -> bool {
        matches!(
            kind,
            JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full
        )
    }

    /// Whether it makes no difference to the result when, before its deadlines, a row is joined.
    fn can_hold_rows(&self) -> bool {
        let expires = |side: &JoinSide| side.kept && !side.retracts && !side.expires.is_empty();
        self.kind == JoinType::Inner
            && self.timer == Timer::Watermark
            && self.sides.iter().all(expires)
    }

    fn describe_state(&self, side: &JoinSide) -> String {
        match (side.kept, side.expires.is_empty()) {
            (false, _) => "not kept".to_string(),
            (true, false) => format!("freed by {}", self.timer.name()),
            (true, true) => unbounded_state(self.state_ttl),
        }
    }
}

impl Blueprint for Join {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        let [left, right] = &self.sides;
        let condition = self
            .condition
            .as_ref()
            .map(|condition| format!(" and {}", with_quotes(condition)));
        format!(
            "Join ({}): keys [{}] = [{}]{}; left state {}; right state {}",
            self.kind,
            names_of(&left.input, &left.keys),
            names_of(&right.input, &right.keys),
            condition.unwrap_or_default(),
            self.describe_state(left),
            self.describe_state(right),
        )
    }

    fn routing(&self, input: usize) -> Routing {
        Routing::Keys(self.sides[input].keys.clone())
    }

    fn state_signature(&self) -> Option<String> {
        let side = |side: &JoinSide| {
            let (keys, columns) = (
                types_of(&side.input, &side.keys),
                types_of(&side.input, &side.columns),
            );
            let JoinSide {
                retracts,
                kept,
                expires,
                waits,
                ..
            } = side;
            let names = names_of(&side.input, &side.keys);
            format!("{names} {keys:?} {columns:?} {retracts} {kept} {expires:?} {waits}")
        };
        // Stored match counts, and retractions of earlier pairs, hold for one condition only.
        let counts = self.kind != JoinType::Inner || self.sides.iter().any(|side| side.retracts);
        let condition = self
            .condition
            .as_ref()
            .filter(|_| counts)
            .map(ToString::to_string);
        let [left, right] = self.sides.each_ref().map(side);
        Some(format!(
            "join {} {left} {right} {condition:?} {}",
            self.kind, self.nulls_match
        ))
    }

    fn instantiate(&self, placement: Placement) -> Result<Box<dyn Operator>> {
        Ok(Box::new(symmetric::SymmetricJoin::new(self, &placement)))
    }
}
