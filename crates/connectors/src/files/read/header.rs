//! Finds a CSV file's separator and header, and passes over a title.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use arrow::datatypes::DataType;
use rillway_formats::Framing;
use rillway_formats::csv::{Dialect, TypeGuess};

use crate::files::text_format::{Header, TextFormat};

const SEPARATORS: [&str; 4] = [",", ";", "\t", "|"];
const SAMPLE_ROWS: usize = 30;

pub struct Start {
    pub dialect: Dialect,
    pub names: Option<Vec<String>>,
    /// The offset of what follows the header.
    pub body: usize,
}

struct Row {
    cells: Vec<String>,
    /// The offset of the next.
    end: usize,
}

impl Row {
    fn is_padded(&self) -> bool {
        self.cells.len() > 1 && self.cells[1..].iter().all(|cell| cell.starts_with(' '))
    }

    fn filled(&self) -> usize {
        self.cells
            .iter()
            .filter(|cell| !cell.trim().is_empty())
            .count()
    }
}

/// The first rows, as one separator splits them.
struct Reading {
    dialect: Dialect,
    rows: Vec<Row>,
}

/// Spark's name for a column that no header names.
pub fn position_name(place: usize) -> String {
    format!("_c{place}")
}

/// `None` if `head` holds no whole row yet, and `is_last` does not rule out more.
pub fn find(
    text: &TextFormat,
    dialect: &Dialect,
    head: &[u8],
    is_last: bool,
    columns: Option<&[&str]>,
) -> Result<Option<Start>, String> {
    let others = SEPARATORS[1..].iter().filter(|_| text.detects_separator);
    let others = others.filter(|separator| head.contains(&separator.as_bytes()[0]));
    let dialects = [dialect.clone()]
        .into_iter()
        .chain(others.map(|&separator| Dialect {
            separator: separator.into(),
            ..dialect.clone()
        }));
    let readings: Vec<_> = dialects.map(|d| Reading::of(d, head, is_last)).collect();
    let start = |reading: &Reading, names, header: Option<&Row>| {
        let mut dialect = reading.dialect.clone();
        dialect.trim_start |= text.detects_padding && header.is_some_and(Row::is_padded);
        let body = header.map_or(0, |row| row.end);
        Ok(Some(Start {
            dialect,
            names,
            body,
        }))
    };
    if readings.iter().all(|reading| reading.rows.is_empty()) {
        return if is_last {
            start(&readings[0], None, None)
        } else {
            Ok(None)
        };
    }
    let is_unnamed = |columns: &[&str]| {
        (0..)
            .zip(columns)
            .all(|(at, name)| **name == position_name(at))
    };
    match (text.header, columns) {
        (Header::Absent, Some(columns)) => start(fitting(&readings, columns.len()), None, None),
        (Header::Auto, Some(columns)) if is_unnamed(columns) => {
            start(fitting(&readings, columns.len()), None, None)
        }
        (_, Some(columns)) if !text.by_position && !columns.is_empty() => {
            let (reading, header) = naming(&readings, columns)?;
            start(
                reading,
                Some(match_names(&header.cells, columns)?),
                Some(header),
            )
        }
        _ => {
            let reading = best(&readings, Reading::regularity);
            let header = reading
                .likely_header(text)
                .filter(|_| text.header != Header::Absent);
            let header = header.or(reading
                .rows
                .first()
                .filter(|_| text.header == Header::Present));
            let names = header
                .filter(|_| columns.is_none())
                .map(|row| distinct_names(&row.cells));
            if names.iter().flatten().any(|name| is_damaged(name)) {
                return Err(NOT_UTF_8.into());
            }
            start(reading, names, header)
        }
    }
}

const NOT_UTF_8: &str = "its header is not UTF-8; set the option encoding, such as 'windows-1252'";

fn is_damaged(name: &str) -> bool {
    name.contains(char::REPLACEMENT_CHARACTER)
}

impl Reading {
    fn of(dialect: Dialect, head: &[u8], is_last: bool) -> Self {
        let framing = Framing::Csv(dialect.clone());
        let head = &head[..framing.cut(head, is_last).end];
        let mut records = framing.records(head).peekable();
        let mut rows = Vec::new();
        while rows.len() < SAMPLE_ROWS
            && let Some((_, record)) = records.next()
        {
            if !dialect.is_comment(record) && !dialect.is_empty_row(record) {
                let whole = |_| vec![String::from_utf8_lossy(record).into()];
                rows.push(Row {
                    cells: dialect.cells(record).unwrap_or_else(whole),
                    end: records.peek().map_or(head.len(), |(next, _)| *next),
                });
            }
        }
        Self { dialect, rows }
    }

    fn rows_of_width(&self, width: usize) -> usize {
        self.rows
            .iter()
            .filter(|row| row.cells.len() == width)
            .count()
    }

    /// How many rows share the commonest width, and that width. Nothing if that is one cell.
    fn regularity(&self) -> Option<(usize, usize)> {
        let widths = self.rows.iter().map(|row| row.cells.len());
        let commonest = widths.map(|width| (self.rows_of_width(width), width)).max();
        commonest.filter(|&(_, width)| width > 1)
    }

    /// The first row that is full enough not to be a title, unless it holds a number or a date.
    fn likely_header(&self, text: &TextFormat) -> Option<&Row> {
        // A spreadsheet may save any number of empty columns after the last.
        let fullest = self.rows.iter().map(Row::filled).max().unwrap_or(1);
        let width = self.regularity().map_or(1, |(_, width)| width.min(fullest));
        let is_value = |cell: &String| {
            let mut guess = TypeGuess::new(&self.dialect, &text.encoding.decode);
            guess.add(cell);
            guess.data_type() != DataType::Utf8
        };
        // A data frame's header leaves only the first name empty.
        let is_title = |row: &Row| 2 * row.filled() <= width && !row.cells[0].is_empty();
        let row = self.rows.iter().find(|row| !is_title(row))?;
        (!row.cells.iter().any(is_value)).then_some(row)
    }
}

/// The first of those with the highest score. There is always one, for the table's own separator.
fn best<K: Ord>(readings: &[Reading], score: impl Fn(&Reading) -> K) -> &Reading {
    let highest = readings
        .iter()
        .min_by_key(|reading| Reverse(score(reading)));
    highest.unwrap_or(&readings[0])
}

/// With no header, another separator is taken only if the usual one fits no row and it fits most.
fn fitting(readings: &[Reading], width: usize) -> &Reading {
    let other = best(readings, |reading| reading.rows_of_width(width));
    let is_clear = width > 1
        && readings[0].rows_of_width(width) == 0
        && 2 * other.rows_of_width(width) > other.rows.len();
    if is_clear { other } else { &readings[0] }
}

/// The row that names the most columns, among those with nothing but sparser rows above them.
fn naming<'a>(readings: &'a [Reading], columns: &[&str]) -> Result<(&'a Reading, &'a Row), String> {
    let wanted: HashSet<_> = columns.iter().map(|name| loosely(name)).collect();
    let candidates = readings.iter().flat_map(|reading| {
        let mut fullest = 0;
        let below_titles = reading.rows.iter().filter(move |row| {
            let is_fuller = row.filled() > fullest;
            fullest = fullest.max(row.filled());
            is_fuller
        });
        below_titles.map(move |row| (reading, row))
    });
    let named = |row: &Row| {
        let names = distinct_names(&row.cells).into_iter().zip(&row.cells);
        let is_wanted = |name: &str| wanted.contains(&loosely(name));
        names
            .filter(|(name, cell)| is_wanted(name) || is_wanted(cell))
            .count()
    };
    match candidates.min_by_key(|(_, row)| Reverse(named(row))) {
        Some((reading, row)) if named(row) > 0 => Ok((reading, row)),
        _ => {
            let first = readings[0]
                .rows
                .first()
                .map(|row| row.cells.join(&readings[0].dialect.separator));
            let shown: String = first.unwrap_or_default().trim().chars().take(80).collect();
            Err(match is_damaged(&shown) {
                true => NOT_UTF_8.into(),
                false => format!(
                    "its header '{shown}' names none of the table's columns; check the options header and sep, or match cells by position with enforceSchema = 'true'"
                ),
            })
        }
    }
}

/// `Order ID` is `order_id`.
fn loosely(name: &str) -> String {
    let marks = name
        .chars()
        .filter(|&mark| !mark.is_whitespace() && !"_-.".contains(mark));
    marks.flat_map(char::to_lowercase).collect()
}

/// As in Spark, an empty or repeated name gets its position.
fn distinct_names(cells: &[String]) -> Vec<String> {
    let mut counts = HashMap::<_, usize>::new();
    for cell in cells {
        *counts.entry(cell.trim().to_lowercase()).or_default() += 1;
    }
    let name = |(place, cell): (usize, &String)| match cell.trim() {
        "" => position_name(place),
        name if counts[&name.to_lowercase()] > 1 => format!("{name}{place}"),
        name => name.to_owned(),
    };
    cells.iter().enumerate().map(name).collect()
}

/// The header's names, spelt as the table's where they differ only in case, spaces or dashes.
fn match_names(cells: &[String], columns: &[&str]) -> Result<Vec<String>, String> {
    let mut names = distinct_names(cells);
    let is_column = |name: &String| {
        columns
            .iter()
            .any(|c| c.to_lowercase() == name.to_lowercase())
    };
    for &column in columns {
        let lowercase = column.to_lowercase();
        let mut places: Vec<_> = (0..names.len()).collect();
        places.retain(|&place| names[place].to_lowercase() == lowercase);
        if places.is_empty() {
            let is_near = |&place: &usize| {
                loosely(&cells[place]) == loosely(column) && !is_column(&names[place])
            };
            places.extend((0..names.len()).filter(is_near));
        }
        match places[..] {
            [] if names.iter().any(|name| is_damaged(name)) => return Err(NOT_UTF_8.into()),
            [] => {}
            [place] => names[place] = column.to_owned(),
            _ => return Err(format!("its header names \"{column}\" twice; rename one")),
        }
    }
    Ok(names)
}
