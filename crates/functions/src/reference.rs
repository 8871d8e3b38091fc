//! The manual's page of functions, made from the same tables that the planner reads.

use crate::aggregate;
use crate::generator::GENERATORS;
use crate::scalar::{FAMILIES, lambda};
use crate::usage::Usage;

const WINDOW_FUNCTIONS: [(Usage, &str); 8] = [
    (Usage("row_number()"), "The row's number, from 1."),
    (Usage("rank()"), "The rank, with gaps after ties."),
    (Usage("dense_rank()"), "The rank, with no gaps."),
    (
        Usage("percent_rank|cume_dist()"),
        "The rank as a fraction: of the other rows before it, or of the rows up to it.",
    ),
    (
        Usage("ntile(buckets)"),
        "Which of that many equal buckets the row is in.",
    ),
    (
        Usage("lag(value[, offset, default])"),
        "The value in an earlier row.",
    ),
    (
        Usage("lead(value[, offset, default])"),
        "The value in a later row.",
    ),
    (
        Usage("nth_value(value, n)"),
        "The value in the frame's `n`th row.",
    ),
];

/// The text of `docs/functions.md`.
pub fn function_reference() -> String {
    let mut page = include_str!("reference.md").to_owned();
    for (heading, functions) in FAMILIES {
        section(
            &mut page,
            heading,
            functions
                .iter()
                .map(|function| (function.usage, function.about)),
        );
    }
    section(
        &mut page,
        "Lambdas",
        lambda::DEFINITIONS
            .iter()
            .map(|function| (function.usage, function.about)),
    );
    section(
        &mut page,
        "Generators",
        GENERATORS
            .iter()
            .map(|function| (function.usage, function.about)),
    );
    let aggregates = aggregate::DEFINITIONS
        .iter()
        .map(|function| (function.usage, function.about));
    section(
        &mut page,
        "Aggregates",
        aggregate::UNCHANGED.iter().copied().chain(aggregates),
    );
    section(&mut page, "Window functions", WINDOW_FUNCTIONS.into_iter());
    page
}

fn section(page: &mut String, heading: &str, entries: impl Iterator<Item = (Usage, &'static str)>) {
    page.push_str(&format!(
        "\n## {heading}\n\n| function | result |\n|---|---|\n"
    ));
    for (usage, about) in entries.filter(|(usage, _)| !usage.name().starts_with("__")) {
        let synonyms = usage.names().skip(1).filter(|name| !name.starts_with("__"));
        let synonyms: String = synonyms.map(|name| format!(", `{name}`")).collect();
        page.push_str(&format!(
            "| `{}{}`{synonyms} | {} |\n",
            usage.name(),
            usage.parameters(),
            about.replace('|', "\\|")
        ));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/functions.md");
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, super::function_reference()).unwrap();
        }
        let current = std::fs::read_to_string(path).unwrap() == super::function_reference();
        assert!(
            current,
            "docs/functions.md is out of date; run this test with UPDATE_DOCS=1"
        );
    }
}
