//! Java's regular expressions.

use std::ops::Range;

use datafusion::common::{DataFusionError, Result};
use fancy_regex::{Assertion, Expr as Syntax};
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Input, meta};

use crate::error::{excerpt, failure};

/// A pattern with the memory for its searches, so that a search takes no lock and allocates nothing.
#[derive(Clone)]
pub struct JavaRegex {
    engine: Engine,
    /// The start and end of each group of the last match.
    slots: Vec<Option<NonMaxUsize>>,
    names: Vec<(String, usize)>,
    is_empty: bool,
    /// The character that is the whole pattern, which `split` finds without the engine.
    single: Option<char>,
}

#[derive(Clone)]
enum Engine {
    Automaton(meta::Regex, Box<meta::Cache>),
    Backtracking(Box<fancy_regex::Regex>),
}

impl JavaRegex {
    pub fn new(pattern: &str) -> Result<JavaRegex, String> {
        let invalid = |cause: fancy_regex::Error| {
            format!("invalid regular expression '{}': {cause}", excerpt(pattern))
        };
        let translated = translate(pattern);
        let tree = Syntax::parse_tree(&translated).map_err(invalid)?;
        let (groups, engine) = match automaton(&tree.expr) {
            Some(regex) => {
                let cache = Box::new(regex.create_cache());
                (
                    regex.group_info().slot_len() / 2,
                    Engine::Automaton(regex, cache),
                )
            }
            None => {
                let regex = fancy_regex::Regex::new(&translated).map_err(invalid)?;
                (regex.captures_len(), Engine::Backtracking(Box::new(regex)))
            }
        };
        let single = match pattern.chars().collect::<Vec<_>>()[..] {
            [only] if !".$|^".contains(only) => Some(only),
            ['\\', only] if only.is_ascii_punctuation() => Some(only),
            _ => None,
        };
        Ok(JavaRegex {
            engine,
            slots: vec![None; 2 * groups],
            names: tree.named_groups.into_iter().collect(),
            is_empty: translated.is_empty(),
            single,
        })
    }

    pub fn is_match(&mut self, text: &str) -> Result<bool> {
        match &mut self.engine {
            Engine::Automaton(regex, cache) => {
                let input = Input::new(text).earliest(true);
                Ok(regex.search_half_with(cache, &input).is_some())
            }
            Engine::Backtracking(regex) => regex.is_match(text).map_err(gave_up),
        }
    }

    /// Searches at `from` and after, and moves it past the match. As in Java, an empty match may
    /// come straight after another match. Groups other than 0 are found only `with_groups`.
    pub fn next_match(
        &mut self,
        text: &str,
        from: &mut Option<usize>,
        with_groups: bool,
    ) -> Result<Option<Range<usize>>> {
        let Some(start) = from.take() else {
            return Ok(None);
        };
        let wanted = if with_groups { self.slots.len() } else { 2 };
        let slots = &mut self.slots[..wanted];
        match &mut self.engine {
            Engine::Automaton(regex, cache) => {
                let input = Input::new(text).span(start..text.len());
                if regex.search_slots_with(cache, &input, slots).is_none() {
                    return Ok(None);
                }
            }
            Engine::Backtracking(regex) => {
                let Some(groups) = regex.captures_from_pos(text, start).map_err(gave_up)? else {
                    return Ok(None);
                };
                for (pair, group) in slots.chunks_exact_mut(2).zip(groups.iter()) {
                    pair[0] = group.and_then(|group| NonMaxUsize::new(group.start()));
                    pair[1] = group.and_then(|group| NonMaxUsize::new(group.end()));
                }
            }
        }
        let found = self.range(0);
        *from = found.as_ref().and_then(|found| resume_at(text, found));
        Ok(found)
    }

    /// The whole match counts as one.
    pub fn groups(&self) -> usize {
        self.slots.len() / 2
    }

    /// A group of the last match, which was in `text`.
    pub fn group<'t>(&self, text: &'t str, index: i32) -> Result<&'t str> {
        match usize::try_from(index) {
            Ok(index) if index < self.groups() => {
                Ok(self.range(index).map_or("", |range| &text[range]))
            }
            _ => Err(failure!(
                "the regular expression has no group {index}; ask for 0 to {}",
                self.groups() - 1
            )),
        }
    }

    pub fn named_group<'t>(&self, text: &'t str, name: &str) -> &'t str {
        let named = self.names.iter().find(|(own, _)| own == name);
        let range = named.and_then(|&(_, index)| self.range(index));
        range.map_or("", |range| &text[range])
    }

    fn range(&self, group: usize) -> Option<Range<usize>> {
        match self.slots.get(2 * group..2 * group + 2)? {
            [Some(start), Some(end)] => Some(start.get()..end.get()),
            _ => None,
        }
    }

    pub fn split<'t>(
        &mut self,
        text: &'t str,
        limit: i32,
        mut part: impl FnMut(&'t str),
    ) -> Result<()> {
        let limit = if limit > 0 {
            limit as usize
        } else {
            usize::MAX
        };
        if let Some(single) = self.single {
            text.splitn(limit, single).for_each(part);
            return Ok(());
        }
        let (mut start, mut count, mut from) = (0, 1, Some(0));
        while let Some(found) = self.next_match(text, &mut from, false)? {
            if count == limit || (self.is_empty && found.start == text.len()) {
                break;
            }
            if found.end > 0 {
                part(&text[start..found.start]);
                (start, count) = (found.end, count + 1);
            }
        }
        part(&text[start..]);
        Ok(())
    }
}

/// `None` if the pattern needs backtracking, or has a fault that the other engine will name.
fn automaton(syntax: &Syntax) -> Option<meta::Regex> {
    if !is_regular(syntax) {
        return None;
    }
    let mut pattern = String::new();
    syntax.to_str(&mut pattern, 0);
    meta::Regex::new(&pattern).ok()
}

fn is_regular(syntax: &Syntax) -> bool {
    match syntax {
        Syntax::Empty | Syntax::Any { .. } | Syntax::Literal { .. } | Syntax::Delegate { .. } => {
            true
        }
        Syntax::Assertion(assertion) => matches!(
            assertion,
            Assertion::StartText
                | Assertion::EndText
                | Assertion::StartLine { .. }
                | Assertion::EndLine { .. }
        ),
        Syntax::Concat(parts) | Syntax::Alt(parts) => parts.iter().all(is_regular),
        Syntax::Group(child) | Syntax::Repeat { child, .. } => is_regular(child),
        _ => false,
    }
}

fn resume_at(text: &str, found: &Range<usize>) -> Option<usize> {
    if found.is_empty() {
        text[found.end..]
            .chars()
            .next()
            .map(|next| found.end + next.len_utf8())
    } else {
        Some(found.end)
    }
}

/// Spells out what Java reads differently: its classes are ASCII, and `\Q…\E` quotes.
fn translate(pattern: &str) -> String {
    let (mut out, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('\\') {
        out.push_str(before);
        let mut chars = after.chars();
        let escaped = chars.next();
        rest = chars.as_str();
        let posix = rest
            .strip_prefix('{')
            .and_then(|rest| rest.split_once('}'))
            .filter(|(name, _)| {
                "Lower Upper ASCII Alpha Digit Alnum Punct Graph Print Blank Cntrl XDigit Space"
                    .split(' ')
                    .any(|known| known == *name)
            });
        let (letter, class) = match (escaped, posix) {
            (Some(letter @ ('d' | 'D')), _) => (letter, "digit"),
            (Some(letter @ ('w' | 'W')), _) => (letter, "word"),
            (Some(letter @ ('s' | 'S')), _) => (letter, "space"),
            (Some(letter @ ('h' | 'H')), _) => (letter, "blank"),
            (Some(letter @ ('p' | 'P')), Some((name, after))) => {
                rest = after;
                (letter, name)
            }
            (Some('Q'), _) => {
                let (literal, after) = rest.split_once("\\E").unwrap_or((rest, ""));
                out.push_str(&fancy_regex::escape(literal));
                rest = after;
                continue;
            }
            (Some(plain @ ('<' | '>')), _) => {
                out.push(plain);
                continue;
            }
            _ => {
                out.extend(['\\'].into_iter().chain(escaped));
                continue;
            }
        };
        out.extend([
            if letter.is_uppercase() { "[[:^" } else { "[[:" },
            &class.to_lowercase(),
            ":]]",
        ]);
    }
    out + rest
}

fn gave_up(cause: fancy_regex::Error) -> DataFusionError {
    failure!("a regular expression is too costly on this value ({cause}); simplify it")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(pattern: &str, text: &str, group: i32) -> Vec<String> {
        let (mut regex, mut from) = (JavaRegex::new(pattern).unwrap(), Some(0));
        let mut found = Vec::new();
        while regex
            .next_match(text, &mut from, group != 0)
            .unwrap()
            .is_some()
        {
            found.push(regex.group(text, group).unwrap().to_owned());
        }
        found
    }

    #[test]
    fn both_engines_find_the_same_groups() {
        // The lookbehind always holds, and needs backtracking.
        for prefix in ["", "(?<!#)"] {
            assert_eq!(all(&format!("{prefix}a*"), "éaac", 0), ["", "aa", "", ""]);
            assert_eq!(all(&format!("{prefix}(a)?b"), "ab b ab", 1), ["a", "", "a"]);
        }
    }
}
