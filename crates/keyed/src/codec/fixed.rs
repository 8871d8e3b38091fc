//! Fixed-width values as bytes in their order.

use arrow::datatypes::{IntervalDayTime, IntervalMonthDayNano, i256};
use half::f16;

pub(super) trait Fixed: Copy + Default {
    const WIDTH: usize = size_of::<Self>();

    /// Fills `out`, which is `WIDTH` long.
    fn write(self, mask: u8, out: &mut [u8]);

    fn read(mask: u8, bytes: &[u8]) -> Self;

    /// The one representative of the values that SQL holds equal to this.
    fn normalized(self) -> Self {
        self
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Fixed for $integer {
            #[inline]
            fn write(self, mask: u8, out: &mut [u8]) {
                let mask = Self::from_be_bytes([mask; _]);
                out.copy_from_slice(&(self ^ Self::MIN ^ mask).to_be_bytes());
            }

            #[inline]
            fn read(mask: u8, bytes: &[u8]) -> Self {
                let mut array = [0; _];
                array.copy_from_slice(bytes);
                Self::from_be_bytes(array) ^ Self::MIN ^ Self::from_be_bytes([mask; _])
            }
        }
    )*};
}
integers!(i8, i16, i32, i64, i128, i256, u8, u16, u32, u64);

macro_rules! floats {
    ($($float:ty: $signed:ty, $unsigned:ty, nan $nan:literal);*) => {$(
        impl Fixed for $float {
            #[inline]
            fn write(self, mask: u8, out: &mut [u8]) {
                let bits = self.to_bits() as $signed;
                (if bits < 0 { bits ^ <$signed>::MAX } else { bits }).write(mask, out);
            }

            #[inline]
            fn read(mask: u8, bytes: &[u8]) -> Self {
                let bits = <$signed>::read(mask, bytes);
                Self::from_bits((if bits < 0 { bits ^ <$signed>::MAX } else { bits }) as $unsigned)
            }

            #[inline]
            fn normalized(self) -> Self {
                if self.is_nan() {
                    Self::from_bits($nan)
                } else if self == Self::default() {
                    Self::default()
                } else {
                    self
                }
            }
        }
    )*};
}
floats!(
    f16: i16, u16, nan 0x7E00;
    f32: i32, u32, nan 0x7FC0_0000;
    f64: i64, u64, nan 0x7FF8_0000_0000_0000
);

impl Fixed for IntervalDayTime {
    fn write(self, mask: u8, out: &mut [u8]) {
        self.days.write(mask, &mut out[..4]);
        self.milliseconds.write(mask, &mut out[4..]);
    }

    fn read(mask: u8, bytes: &[u8]) -> Self {
        Self::new(i32::read(mask, &bytes[..4]), i32::read(mask, &bytes[4..]))
    }
}

impl Fixed for IntervalMonthDayNano {
    fn write(self, mask: u8, out: &mut [u8]) {
        self.months.write(mask, &mut out[..4]);
        self.days.write(mask, &mut out[4..8]);
        self.nanoseconds.write(mask, &mut out[8..]);
    }

    fn read(mask: u8, bytes: &[u8]) -> Self {
        Self::new(
            i32::read(mask, &bytes[..4]),
            i32::read(mask, &bytes[4..8]),
            i64::read(mask, &bytes[8..]),
        )
    }
}
