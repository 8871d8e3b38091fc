//! Finds a table's files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use glob::Pattern;
use rillway_text::micros_since_epoch;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::store::{Blob, Listing, Store};
use crate::{Options, PathPolicy, Result};

/// The most patterns that the braces in one part of a path may stand for.
const MAX_ALTERNATIVES: usize = 1000;

/// How long ago a file changed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Age {
    Fresh,
    OverASecond,
    OverAMinute,
}

impl Age {
    fn of(modified: i64, now: i64) -> Self {
        match now.abs_diff(modified) / 1_000_000 {
            0 => Self::Fresh,
            1..60 => Self::OverASecond,
            _ => Self::OverAMinute,
        }
    }
}

#[derive(Clone, PartialEq, Hash, Serialize, Deserialize)]
pub struct Listed {
    /// A hash of the path below the table's folder, so that the folder can move.
    pub id: u64,
    pub path: PathBuf,
    pub name: Arc<str>,
    pub size: u64,
    pub modified: i64,
    pub age: Age,
    pub version: Option<String>,
}

/// One part of a path with patterns.
enum Part {
    /// `**`
    AnyFolders,
    OneOf(Vec<Pattern>),
}

pub struct Folder {
    pub store: Store,
    /// The path up to its first pattern.
    pub root: PathBuf,
    parts: Vec<Part>,
    filter: Option<Vec<Pattern>>,
    recursive: bool,
}

impl Folder {
    pub fn take(options: &mut Options, policy: &PathPolicy) -> Result<Self> {
        let url = options.require("path")?;
        let (store, path) = Store::take(&url, options, policy)?;
        let (mut root, mut parts) = (PathBuf::new(), Vec::new());
        for name in &path {
            let text = name.to_string_lossy();
            let is_pattern = text.contains(['*', '?'])
                || text.contains(['[', '{']) && (store.is_remote() || !root.join(name).exists());
            if parts.is_empty() && !is_pattern {
                root.push(name);
            } else if text == "**" {
                parts.push(Part::AnyFolders);
            } else {
                parts.push(Part::OneOf(patterns(&text).ok_or_else(|| {
                    options.invalid(format!("option path: '{text}' is not a valid pattern"))
                })?));
            }
        }
        if root.as_os_str().is_empty() && !store.is_remote() {
            root.push(".");
        }
        store
            .resolve(&root)
            .map_err(|error| options.invalid(format!("cannot read {url}: {error}")))?;
        Ok(Self {
            store,
            root,
            parts,
            filter: options.take_with("pathGlobFilter", "a pattern such as '*.json'", patterns)?,
            recursive: options.take_bool("recursiveFileLookup")?.unwrap_or(false),
        })
    }

    pub fn has_patterns(&self) -> bool {
        !self.parts.is_empty()
    }

    /// In no particular order.
    pub fn list(&self) -> Listing<Listed> {
        let now = micros_since_epoch(SystemTime::now());
        let wants = |below: &Path, is_folder| self.wants(below, is_folder);
        let entries = self.store.list(&self.root, &wants)?.into_iter();
        let files = entries.map(|entry| Listed {
            id: xxh3_64(self.below(&entry.path).as_os_str().as_encoded_bytes()),
            name: self.store.name(&entry.path).into(),
            age: match entry.version {
                Some(_) => Age::OverAMinute,
                None => Age::of(entry.modified, now),
            },
            path: entry.path,
            size: entry.size,
            modified: entry.modified,
            version: entry.version,
        });
        Ok(files.collect())
    }

    pub fn below<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }

    /// Whether to list this file or enter this folder, in a folder that was entered.
    pub fn wants(&self, below: &Path, is_folder: bool) -> bool {
        let name = below.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with('.') || name.starts_with('_') && !(is_folder && name.contains('=')) {
            return false;
        }
        if is_folder {
            return !self.parts_matched(below).is_empty();
        }
        let is_last_part = |&matched: &usize| match &self.parts[matched..] {
            [] => true,
            [Part::OneOf(patterns)] => matches(patterns, &name),
            _ => false,
        };
        let folder = below.parent().unwrap_or(below);
        !name.ends_with("._COPYING_")
            && self.filter.iter().all(|filter| matches(filter, &name))
            && (self.parts.is_empty() || self.parts_matched(folder).iter().any(is_last_part))
    }

    /// How many parts `folder` can stand for, in each way of matching it.
    fn parts_matched(&self, folder: &Path) -> Vec<usize> {
        let count = self.parts.len();
        let skipping_none = |mut reached: Vec<bool>| {
            for (index, part) in self.parts.iter().enumerate() {
                reached[index + 1] |= reached[index] && matches!(part, Part::AnyFolders);
            }
            (0..=count).filter(|&index| reached[index]).collect()
        };
        let start = skipping_none((0..=count).map(|index| index == 0).collect());
        folder.iter().fold(start, |before: Vec<usize>, name| {
            let name = name.to_string_lossy();
            let mut reached = vec![false; count + 1];
            for index in before {
                reached[index] |= index + 1 >= count && (self.recursive || name.contains('='));
                match self.parts.get(index) {
                    Some(Part::AnyFolders) => reached[index] = true,
                    Some(Part::OneOf(patterns)) => reached[index + 1] |= matches(patterns, &name),
                    None => {}
                }
            }
            skipping_none(reached)
        })
    }

    pub fn open(&self, file: &Listed) -> io::Result<Blob> {
        self.store
            .open(&file.path, file.size, file.version.as_deref())
    }
}

fn matches(patterns: &[Pattern], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(name))
}

/// One pattern for each choice within `{a,b}`.
fn patterns(text: &str) -> Option<Vec<Pattern>> {
    let (mut texts, mut rest) = (vec![String::new()], text);
    while let Some((before, after)) = rest.split_once('{') {
        let (choices, after) = after.split_once('}')?;
        let longer = texts.iter().flat_map(|text| {
            let choices = choices.split(',');
            choices.map(move |choice| format!("{text}{before}{choice}"))
        });
        texts = longer.take(MAX_ALTERNATIVES + 1).collect();
        (texts.len() <= MAX_ALTERNATIVES).then_some(())?;
        rest = after;
    }
    let patterns = texts.into_iter().map(|text| Pattern::new(&(text + rest)));
    patterns.collect::<Result<_, _>>().ok()
}
