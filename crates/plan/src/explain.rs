//! A stream plan as text.

use arrow::datatypes::SchemaRef;

use crate::{Node, NodeId, Scan, StreamPlan, names};

impl StreamPlan {
    /// The root first, a node a line. A shared node shows its inputs once.
    pub fn explain(&self) -> String {
        self.explain_with(|_| None)
    }

    /// Adds `note` to each node that has one.
    pub fn explain_with(&self, note: impl Fn(NodeId) -> Option<String>) -> String {
        let mut lines = vec![format!("Emit {}", self.mode)];
        let mut pending: Vec<_> = self
            .nodes
            .len()
            .checked_sub(1)
            .map(|root| (root, 1))
            .into_iter()
            .collect();
        let mut shown = vec![false; self.nodes.len()];
        while let Some((node, depth)) = pending.pop() {
            let indent = "  ".repeat(depth);
            if std::mem::replace(&mut shown[node], true) {
                lines.push(format!("{indent}As above: {}", self.describe(node)));
                continue;
            }
            let note = note(node)
                .map(|note| format!(" [{note}]"))
                .unwrap_or_default();
            lines.push(format!("{indent}{}{note}", self.describe(node)));
            pending.extend(
                self.nodes[node]
                    .inputs()
                    .iter()
                    .rev()
                    .map(|&input| (input, depth + 1)),
            );
        }
        lines.join("\n")
    }

    pub fn describe(&self, node: NodeId) -> String {
        match &self.nodes[node] {
            Node::Scan(scan) => describe_scan(scan),
            Node::Values(batch) => format!("Values: {} rows", batch.num_rows()),
            Node::Watermark {
                input,
                column,
                delay,
            } => {
                let schema = self.schema_of(*input);
                format!(
                    "Watermark: {} - {} s",
                    schema.field(*column).name(),
                    *delay as f64 / 1e6
                )
            }
            Node::Operator { blueprint, .. } => blueprint.describe(),
        }
    }

    pub fn schema_of(&self, node: NodeId) -> SchemaRef {
        match &self.nodes[node] {
            Node::Scan(scan) => scan.schema.clone(),
            Node::Values(batch) => batch.schema(),
            Node::Watermark { input, .. } => self.schema_of(*input),
            Node::Operator { blueprint, .. } => blueprint.schema(),
        }
    }
}

/// Options stay out, because they can hold secrets.
fn describe_scan(scan: &Scan) -> String {
    let mut line = format!(
        "Scan {}: [{}]",
        scan.table,
        names::field_names(&scan.schema).join(", ")
    );
    let traits = [
        (scan.preload, ", read to its end first"),
        (scan.inherits_watermark, ", with its watermark"),
        (scan.follows_when_idle, ", not waited for when idle"),
    ];
    line.extend(
        traits
            .iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, text)| *text),
    );
    line
}
