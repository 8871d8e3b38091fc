//! Any text file as UTF-8 with line feeds, unpacked and converted as its first bytes call for.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding as Charset, UTF_8};
use rillway_formats::Format;

use crate::files::store::{Blob, BlobReader, invalid};
use crate::files::text_format::TextFormat;

pub type Text = Box<dyn Read + Send>;

const PEEK_BYTES: u64 = 16 << 10;

/// How other files that are mistaken for text begin, and what to do about them.
const SIGNATURES: [(&[u8], &str); 6] = [
    (
        b"PK\x03\x04",
        "a zip archive or an Excel workbook; unpack it, or save it as CSV",
    ),
    (b"\xD0\xCF\x11\xE0", "an Excel workbook; save it as CSV"),
    (b"\xFD7zXZ\0", "compressed with xz; use gzip or zstd"),
    (b"BZh91AY&SY", "compressed with bzip2; use gzip or zstd"),
    (b"PAR1\x15", "Parquet; set format = 'parquet'"),
    (b"\xFF\xFE\0\0", "UTF-32; save it as UTF-8"),
];

/// `None` if the file's own bytes are the text.
pub fn decoded(format: &TextFormat, blob: &Blob, size: u64) -> io::Result<Option<Text>> {
    let mut head = Vec::from(blob.read(0..size.min(PEEK_BYTES))?);
    let capacity = if blob.is_remote() { 8 << 20 } else { 256 << 10 };
    let stored =
        || BufReader::with_capacity(size.min(capacity) as usize, Stored(blob.reader(0..size)));
    let mut text: Option<Text> = None;
    let mut then = |head: &mut Vec<u8>, wrap: &dyn Fn(Text) -> io::Result<Text>| {
        let mut wrapped = wrap(text.take().unwrap_or_else(|| Box::new(stored())))?;
        head.clear();
        wrapped
            .by_ref()
            .take(PEEK_BYTES)
            .read_to_end(head)
            .map_err(blame)?;
        text = Some(Box::new(io::Cursor::new(head.clone()).chain(wrapped)));
        io::Result::Ok(())
    };
    match head[..] {
        [0x1F, 0x8B, ..] => then(&mut head, &|packed| {
            Ok(Box::new(flate2::read::MultiGzDecoder::new(packed)))
        })?,
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => {
            then(&mut head, &|packed| {
                Ok(Box::new(zstd::Decoder::new(packed)?))
            })?
        }
        _ => {}
    }
    if let Some((_, kind)) = SIGNATURES.iter().find(|(start, _)| head.starts_with(start)) {
        return Err(invalid(format!("it is {kind}")));
    }
    let charset = Charset::for_bom(&head).map(|(charset, _)| charset);
    match (charset.or(format.charset), &head[..]) {
        (Some(charset), _) if charset != UTF_8 => then(&mut head, &|encoded| {
            Ok(Box::new(Converted::new(encoded, charset)))
        })?,
        (None, [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..]) => {
            return Err(invalid(
                "it looks like UTF-16 with no byte order mark; set encoding = 'UTF-16LE' or 'UTF-16BE'",
            ));
        }
        _ => {}
    }
    let ends_lines_with_cr = !head.contains(&b'\n') && head.trim_ascii_end().contains(&b'\r');
    if ends_lines_with_cr && !matches!(format.encoding.format, Format::Text) {
        then(&mut head, &|text| Ok(Box::new(LineFeeds(text))))?;
    }
    Ok(text)
}

/// Decoders report damage in many ways. Whatever did not come from the store is that.
pub fn blame(error: io::Error) -> io::Error {
    match error.downcast::<StoreError>() {
        Ok(StoreError(error)) => error,
        Err(error) if error.kind() == io::ErrorKind::InvalidData => error,
        Err(error) => invalid(format!(
            "it is damaged or cut short ({error}). Move it away, then resume the query"
        )),
    }
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct StoreError(io::Error);

pub struct Stored(pub BlobReader);

impl Read for Stored {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(bytes);
        read.map_err(|error| io::Error::other(StoreError(error)))
    }
}

struct Converted {
    encoded: BufReader<Text>,
    /// `None` after the end.
    decoder: Option<Decoder>,
    ready: io::Cursor<Vec<u8>>,
}

impl Converted {
    fn new(encoded: Text, charset: &'static Charset) -> Self {
        Self {
            encoded: BufReader::new(encoded),
            decoder: Some(charset.new_decoder_with_bom_removal()),
            ready: Default::default(),
        }
    }
}

impl Read for Converted {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let input = self.encoded.fill_buf()?;
            let (mut output, is_last) = (vec![0; 3 * input.len() + 16], input.is_empty());
            let (outcome, read, written) =
                decoder.decode_to_utf8_without_replacement(input, &mut output, is_last);
            if let DecoderResult::Malformed(..) = outcome {
                let name = decoder.encoding().name();
                return Err(invalid(format!(
                    "it is not valid {name}; check the option encoding"
                )));
            }
            self.encoded.consume(read);
            self.decoder.take_if(|_| is_last);
            output.truncate(written);
            self.ready = io::Cursor::new(output);
        }
        self.ready.read(bytes)
    }
}

/// Turns each CR into LF.
struct LineFeeds(Text);

impl Read for LineFeeds {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(bytes)?;
        let returns = bytes[..count].iter_mut().filter(|byte| **byte == b'\r');
        returns.for_each(|byte| *byte = b'\n');
        Ok(count)
    }
}
