//! The bytes of a record, and the variable-length integers that both formats use.

use super::MAX_DEPTH;
use crate::Malformed;

/// Boxed, so that a result fits in registers.
#[derive(Debug)]
pub struct Fault(Box<Detail>);

#[derive(Debug)]
struct Detail {
    malformed: Malformed,
    is_syntax: bool,
}

pub type Result<T = (), E = Fault> = std::result::Result<T, E>;

impl Fault {
    /// Nothing more of the record can be read.
    #[cold]
    pub fn syntax(cause: impl Into<String>) -> Self {
        Self(Box::new(Detail {
            malformed: Malformed::record(cause),
            is_syntax: true,
        }))
    }

    /// One value does not suit its column or field.
    #[cold]
    pub fn value(cause: impl Into<String>) -> Self {
        Malformed::record(cause).into()
    }

    #[cold]
    pub fn too_deep() -> Self {
        Self::syntax(format!(
            "it nests deeper than the limit of {MAX_DEPTH} levels"
        ))
    }

    pub fn is_syntax(&self) -> bool {
        self.0.is_syntax
    }

    #[cold]
    pub fn within(mut self, name: &str) -> Self {
        self.0.malformed = self.0.malformed.within(name);
        self
    }

    pub fn into_malformed(self) -> Malformed {
        self.0.malformed
    }
}

impl From<Malformed> for Fault {
    fn from(malformed: Malformed) -> Self {
        Self(Box::new(Detail {
            malformed,
            is_syntax: false,
        }))
    }
}

/// What is left of a record.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64> {
        if let [byte @ ..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Ok((*byte).into());
        }
        if let Some(&word) = self.0.first_chunk() {
            let word = u64::from_le_bytes(word);
            let stops = !word & 0x8080_8080_8080_8080;
            if stops != 0 {
                self.0 = &self.0[stops.trailing_zeros() as usize / 8 + 1..];
                return Ok(pack_septets(word & (stops ^ (stops - 1))));
            }
        }
        self.varint_bytewise()
    }

    fn varint_bytewise(&mut self) -> Result<u64> {
        let mut value = 0;
        for (place, &byte) in self.0.iter().enumerate() {
            if place == 9 && byte > 1 {
                return Err(Fault::syntax("a number has more than 64 bits"));
            }
            value |= u64::from(byte & 0x7f) << (7 * place);
            if byte < 0x80 {
                self.0 = &self.0[place + 1..];
                return Ok(value);
            }
        }
        Err(cut_short())
    }

    #[inline(always)]
    pub fn zigzag(&mut self) -> Result<i64> {
        self.varint().map(from_zigzag)
    }

    #[inline(always)]
    pub fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        let (taken, rest) = self.0.split_at_checked(length).ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(taken)
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*taken)
    }

    /// What has been read since this was `earlier`.
    pub fn since(self, earlier: Self) -> &'a [u8] {
        &earlier.0[..earlier.0.len() - self.0.len()]
    }
}

/// Closes the gaps between the low seven bits of each byte, with no branch on the length.
#[inline(always)]
fn pack_septets(word: u64) -> u64 {
    let pairs = (word & 0x007f_007f_007f_007f) | (word & 0x7f00_7f00_7f00_7f00) >> 1;
    let quads = (pairs & 0x0000_3fff_0000_3fff) | (pairs & 0x3fff_0000_3fff_0000) >> 2;
    (quads & 0x0fff_ffff) | (quads & 0x0fff_ffff_0000_0000) >> 4
}

#[cold]
fn cut_short() -> Fault {
    Fault::syntax("it ends in the middle of a value")
}

#[inline(always)]
pub fn from_zigzag(bits: u64) -> i64 {
    (bits >> 1) as i64 ^ -((bits & 1) as i64)
}

#[inline(always)]
pub fn to_zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

#[inline(always)]
pub fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
pub fn write_zigzag(value: i64, out: &mut Vec<u8>) {
    write_varint(to_zigzag(value), out);
}

/// A big-endian two's complement number. `None` if it needs more than 128 bits.
pub fn from_big_endian(bytes: &[u8]) -> Option<i128> {
    let sign = bytes.first().map_or(0, |&first| (first as i8 >> 7).into());
    bytes.iter().try_fold(sign, |value: i128, &byte| {
        value.checked_mul(256)?.checked_add(byte.into())
    })
}

/// How many bytes of `value.to_be_bytes()` carry its digits and its sign.
pub fn significant_bytes(value: i128) -> usize {
    (128 - (value ^ value >> 127).leading_zeros() as usize) / 8 + 1
}
