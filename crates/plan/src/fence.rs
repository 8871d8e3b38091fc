//! A logical node that marks a place in a stream and keeps the optimizer from moving filters past it.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{DFSchemaRef, Result, internal_err};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct Fence {
    pub input: LogicalPlan,
    pub kind: FenceKind,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum FenceKind {
    /// Every row moves the watermark, even one that a later filter rejects.
    Watermark { time: Expr, delay: i64 },
    /// The input computes a window in `column`. That changes which rows there are, so it stays
    /// even if nothing reads it, and so do filters on it.
    Window { column: Expr },
    /// Filters on these columns stay above, because their expressions must not be repeated.
    Computed { columns: Vec<String> },
    /// The input's rows replace or delete the row of their key. A filter below would miss the
    /// change that makes a row stop passing it.
    Upserts { key: Vec<Expr> },
}

impl Fence {
    pub fn around(input: LogicalPlan, kind: FenceKind) -> LogicalPlan {
        LogicalPlan::Extension(Extension {
            node: Arc::new(Self { input, kind }),
        })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }
}

impl UserDefinedLogicalNodeCore for Fence {
    fn name(&self) -> &str {
        match self.kind {
            FenceKind::Watermark { .. } => "Watermark",
            FenceKind::Window { .. } => "Window",
            FenceKind::Computed { .. } => "Computed",
            FenceKind::Upserts { .. } => "Upserts",
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        match &self.kind {
            FenceKind::Watermark { time: column, .. } | FenceKind::Window { column } => {
                vec![column.clone()]
            }
            FenceKind::Computed { .. } => Vec::new(),
            FenceKind::Upserts { key } => key.clone(),
        }
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        match &self.kind {
            FenceKind::Watermark { .. } | FenceKind::Upserts { .. } => self
                .schema()
                .fields()
                .iter()
                .map(|field| field.name().clone())
                .collect(),
            FenceKind::Window { column } => column
                .column_refs()
                .iter()
                .map(|column| column.name.clone())
                .collect(),
            FenceKind::Computed { columns } => columns.iter().cloned().collect(),
        }
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(UserDefinedLogicalNodeCore::name(self))
    }

    fn with_exprs_and_inputs(
        &self,
        mut exprs: Vec<Expr>,
        mut inputs: Vec<LogicalPlan>,
    ) -> Result<Self> {
        let kind = match (&self.kind, exprs.pop().map(Expr::unalias)) {
            (&FenceKind::Watermark { delay, .. }, Some(time)) => {
                FenceKind::Watermark { time, delay }
            }
            (FenceKind::Window { .. }, Some(column)) => FenceKind::Window { column },
            (FenceKind::Upserts { .. }, last) => FenceKind::Upserts {
                key: exprs.into_iter().map(Expr::unalias).chain(last).collect(),
            },
            (kind, _) => kind.clone(),
        };
        match inputs.pop() {
            Some(input) => Ok(Self { input, kind }),
            None => internal_err!("a fence has one input"),
        }
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![output_columns.to_vec()])
    }
}
