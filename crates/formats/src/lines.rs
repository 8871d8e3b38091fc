//! Splits text into lines.

/// Each line with its offset, without its `\n` or `\r\n`. The last may lack either.
pub fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let unterminated = text.last().is_some_and(|&last| last != b'\n');
    let mut next = 0;
    memchr::memchr_iter(b'\n', text)
        .chain(unterminated.then_some(text.len()))
        .map(move |end| {
            let start = std::mem::replace(&mut next, end + 1);
            let line = &text[start..end];
            (start, line.strip_suffix(b"\r").unwrap_or(line))
        })
}
