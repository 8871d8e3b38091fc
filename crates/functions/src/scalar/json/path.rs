//! The paths of `get_json_object`, followed in one pass over the text.

use jiter::{Jiter, Peek};
use rillway_formats::json::{MAX_DEPTH, write_string};

pub struct Path(Vec<Step>);

enum Step {
    Member(String),
    Index(usize),
    Every,
}

/// How a match is written.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// A string loses its quotes.
    Bare,
    /// As JSON, under `[*]`.
    Quoted,
}

impl Path {
    pub fn new(text: &str) -> Option<Path> {
        let (mut rest, mut steps) = (text.strip_prefix('$')?, Vec::new());
        while !rest.is_empty() && steps.len() < MAX_DEPTH {
            let (step, after) = if let Some(quoted) = rest.strip_prefix("['") {
                quoted
                    .split_once("']")
                    .map(|(name, after)| (Step::Member(name.to_owned()), after))?
            } else if let Some(subscript) = rest.strip_prefix('[') {
                let (index, after) = subscript.split_once(']')?;
                (
                    if index == "*" {
                        Step::Every
                    } else {
                        Step::Index(index.parse().ok()?)
                    },
                    after,
                )
            } else {
                let dotted = rest.strip_prefix('.')?;
                let (name, after) =
                    dotted.split_at(dotted.find(['.', '[']).unwrap_or(dotted.len()));
                (
                    Some(name)
                        .filter(|name| !name.is_empty())
                        .map(|name| Step::Member(name.to_owned()))?,
                    after,
                )
            };
            steps.push(step);
            rest = after;
        }
        rest.is_empty().then_some(Path(steps))
    }

    pub fn member(key: &str) -> Path {
        Path(vec![Step::Member(key.to_owned())])
    }

    /// Appends what the path leads to. False if that is nothing, or the JSON is malformed.
    pub fn extract(&self, json: &[u8], out: &mut Vec<u8>) -> bool {
        let (mut json, start) = (Jiter::new(json), out.len());
        let found = json
            .peek()
            .ok()
            .and_then(|value| follow(&mut json, value, &self.0, Style::Bare, out))
            == Some(true);
        if !found {
            out.truncate(start);
        }
        found
    }
}

/// Consumes one value, and says whether anything in it matched.
fn follow(
    json: &mut Jiter,
    value: Peek,
    steps: &[Step],
    style: Style,
    out: &mut Vec<u8>,
) -> Option<bool> {
    match (steps, value) {
        ([], Peek::String) if style == Style::Bare => {
            out.extend_from_slice(json.known_str().ok()?.as_bytes())
        }
        ([], _) => copy(json, value, 0, out)?,
        ([Step::Member(name), rest @ ..], Peek::Object) => {
            let mut found = false;
            let mut matches = json.known_object().ok()?.map(|key| key == name);
            while let Some(wanted) = matches {
                let member = json.peek().ok()?;
                if wanted && !found && member != Peek::Null {
                    found = follow(json, member, rest, style, out)?;
                } else {
                    json.known_skip(member).ok()?;
                }
                matches = json.next_key().ok()?.map(|key| key == name);
            }
            return Some(found);
        }
        ([step @ (Step::Index(_) | Step::Every), rest @ ..], Peek::Array) => {
            return follow_array(json, step, rest, style, out);
        }
        _ => return json.known_skip(value).ok().map(|()| false),
    }
    Some(true)
}

fn follow_array(
    json: &mut Jiter,
    step: &Step,
    rest: &[Step],
    style: Style,
    out: &mut Vec<u8>,
) -> Option<bool> {
    let every = matches!(step, Step::Every);
    let inner_style = if every || matches!(rest.first(), Some(Step::Every)) {
        Style::Quoted
    } else {
        style
    };
    let (start, mut found, mut index) = (out.len(), 0, 0);
    let mut next = json.known_array().ok()?;
    while let Some(element) = next {
        if every || matches!(step, Step::Index(wanted) if *wanted == index) {
            let before = out.len();
            out.extend((found > 0).then_some(b','));
            match follow(json, element, rest, inner_style, out)? {
                true => found += 1,
                false => out.truncate(before),
            }
        } else {
            json.known_skip(element).ok()?;
        }
        (next, index) = (json.array_step().ok()?, index + 1);
    }
    // The outermost `[*]` gives a single match without its brackets.
    if every && (found > 1 || (found == 1 && style == Style::Quoted)) {
        out.insert(start, b'[');
        out.push(b']');
    }
    Some(found > 0)
}

/// Writes a value with no spaces, and its fractions as Java spells them.
fn copy(json: &mut Jiter, value: Peek, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    match value {
        _ if depth > MAX_DEPTH => return None,
        Peek::String => write_string(json.known_str().ok()?, out),
        Peek::Array => {
            out.push(b'[');
            let mut next = json.known_array().ok()?;
            while let Some(element) = next {
                copy(json, element, depth + 1, out)?;
                next = json.array_step().ok()?;
                out.extend(next.map(|_| b','));
            }
            out.push(b']');
        }
        Peek::Object => {
            out.push(b'{');
            let mut key = json.known_object().ok()?;
            while let Some(name) = key {
                write_string(name, out);
                out.push(b':');
                let member = json.peek().ok()?;
                copy(json, member, depth + 1, out)?;
                key = json.next_key().ok()?;
                out.extend(key.map(|_| b','));
            }
            out.push(b'}');
        }
        _ => {
            let start = json.current_index();
            json.known_skip(value).ok()?;
            let text = std::str::from_utf8(json.slice_to_current(start)).ok()?;
            match text.parse::<f64>() {
                Ok(number) if text.contains(['.', 'e', 'E']) => {
                    let mut spelt = String::new();
                    rillway_text::write_double(number, &mut spelt);
                    out.extend_from_slice(spelt.as_bytes());
                }
                _ => out.extend_from_slice(text.as_bytes()),
            }
        }
    }
    Some(())
}
