//! Shows where in a script an error is.

use rillway_sql::{Piece, Place, find_place, redact};
use unicode_width::UnicodeWidthStr;

use super::Script;
use crate::output::printable;

/// How many characters are shown on each side of the place.
const CONTEXT: usize = 60;

/// `message`, about the statement `piece`, with the script's name and line and a mark at the place.
pub fn point(message: &str, piece: &Piece, script: &Script) -> String {
    let Some(excerpt) = find_place(message).and_then(|place| excerpt(piece, &place)) else {
        return script.prefix(piece.line) + message;
    };
    let name = script
        .name()
        .map_or(String::new(), |name| format!("{name}: "));
    format!("{name}{}{excerpt}", piece.relocate(message))
}

/// `None` if the place is not in this statement, but in a view that it reads, say.
fn excerpt(piece: &Piece, place: &Place) -> Option<String> {
    let index = place.line as usize - 1;
    let line = piece.text.lines().nth(index)?;
    let characters: Vec<char> = line.replace('\t', " ").chars().collect();
    let (before, after) = characters.split_at_checked(place.column as usize - 1)?;
    if redact(piece.text).lines().nth(index) != Some(line) {
        return Some(String::new());
    }
    let show = |characters: &[char]| printable(&String::from_iter(characters)).into_owned();
    let before = show(&before[before.len().saturating_sub(CONTEXT)..]);
    let after = show(&after[..after.len().min(CONTEXT)]);
    let margin = format!("  {} | ", piece.line + place.line - 1);
    let indent = margin.len() + before.width();
    Some(format!("\n{margin}{before}{after}\n{:indent$}^", ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pointed(message: &str, text: &str) -> String {
        let piece = Piece {
            text,
            line: 7,
            column: 1,
        };
        point(message, &piece, &Script::from_text(String::new()))
    }

    #[test]
    fn the_mark_is_under_the_place() {
        assert_eq!(
            pointed("line 2, column 6: no x", "SELECT\n'東', x"),
            "line 8, column 6: no x\n  8 | '東', x\n            ^"
        );
    }

    #[test]
    fn a_line_with_a_secret_is_not_shown() {
        let shown = pointed(
            "line 1, column 1: no",
            "CREATE CONNECTION c WITH (password = 'p')",
        );
        assert_eq!(shown, "line 7, column 1: no");
    }
}
