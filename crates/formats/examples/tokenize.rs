//! Only reads and tokenizes JSON Lines, a thread for each file, and prints the number of records:
//! `tokenize FILE …`. The benchmark sets a query's time beside this one's.

use std::fs::File;
use std::io::{Error, Read, Result};

use jiter::Jiter;

/// Small enough to stay in the processor's cache between the read and the walk.
const BLOCK_BYTES: u64 = 256 << 10;

fn main() -> Result<()> {
    let threads: Vec<_> = std::env::args()
        .skip(1)
        .map(|path| std::thread::spawn(move || count_records(File::open(path)?)))
        .collect();
    let mut records = 0;
    for thread in threads {
        records += thread.join().map_err(|_| Error::other("a panic"))??;
    }
    println!("{records}");
    Ok(())
}

fn count_records(file: File) -> Result<u64> {
    let mut text = Vec::with_capacity(2 * BLOCK_BYTES as usize);
    let mut records = 0;
    loop {
        let at_end = (&file).take(BLOCK_BYTES).read_to_end(&mut text)? == 0;
        let whole_lines = match at_end {
            true => text.len(),
            false => memchr::memrchr(b'\n', &text).map_or(0, |last| last + 1),
        };
        records += count_values(text[..whole_lines].trim_ascii_end())?;
        if at_end {
            return Ok(records);
        }
        text.drain(..whole_lines);
    }
}

fn count_values(text: &[u8]) -> Result<u64> {
    let mut jiter = Jiter::new(text);
    let mut values = 0;
    while jiter.current_index() < text.len() {
        jiter
            .next_skip()
            .map_err(|error| Error::other(error.to_string()))?;
        values += 1;
    }
    Ok(values)
}
