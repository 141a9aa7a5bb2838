//! Turns values into length-prefixed records and back.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// What the other side sent that the protocol does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Violation(pub &'static str);

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the stream carried {}", self.0)
    }
}

impl std::error::Error for Violation {}

const TRUNCATED: Violation = Violation("a truncated record");

/// Every value takes at least one byte, so a false count ends with its record.
pub trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &[u8]) -> Result<Self, Violation>;
}

pub fn encode(value: &impl Wire) -> Vec<u8> {
    let mut record = vec![0; 4];
    value.put(&mut record);
    let length = u32::try_from(record.len() - 4).unwrap_or(u32::MAX);
    record[..4].copy_from_slice(&length.to_le_bytes());
    record
}

/// Finds the records in bytes that arrive in any pieces.
#[derive(Default)]
pub struct Decoder {
    buffer: Vec<u8>,
    start: usize,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.start);
        self.start = 0;
        self.buffer.extend_from_slice(bytes);
    }

    /// None until a whole record is there. One longer than `limit` is refused by its first bytes.
    pub fn pop<T: Wire>(&mut self, limit: usize) -> Result<Option<T>, Violation> {
        let mut rest = &self.buffer[self.start..];
        let Ok(length) = u32::take(&mut rest).map(|length| length as usize) else {
            return Ok(None);
        };
        if length > limit {
            return Err(Violation("a record that is too long"));
        }
        let Some(mut record) = rest.get(..length) else {
            return Ok(None);
        };
        let value = T::take(&mut record)?;
        if !record.is_empty() {
            return Err(Violation("a record with bytes left over"));
        }
        self.start += 4 + length;
        Ok(Some(value))
    }
}

pub fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Violation> {
    let (array, rest) = input.split_first_chunk().ok_or(TRUNCATED)?;
    *input = rest;
    Ok(*array)
}

fn put_slice(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u32).put(out);
    out.extend_from_slice(bytes);
}

fn take_slice(input: &mut &[u8]) -> Result<Vec<u8>, Violation> {
    let length = u32::take(input)? as usize;
    Ok(input.split_off(..length).ok_or(TRUNCATED)?.to_vec())
}

macro_rules! integers {
    ($($int:ty),*) => {$(
        impl Wire for $int {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }

            fn take(input: &mut &[u8]) -> Result<Self, Violation> {
                take_array(input).map(Self::from_le_bytes)
            }
        }
    )*};
}

integers!(u16, u32, u64, i32);

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Violation> {
        match take_array(input)? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            _ => Err(Violation("a flag that is neither 0 nor 1")),
        }
    }
}

impl Wire for Duration {
    fn put(&self, out: &mut Vec<u8>) {
        u64::try_from(self.as_nanos()).unwrap_or(u64::MAX).put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Violation> {
        u64::take(input).map(Self::from_nanos)
    }
}

impl Wire for Vec<u8> {
    fn put(&self, out: &mut Vec<u8>) {
        put_slice(self, out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Violation> {
        take_slice(input)
    }
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_slice(self.as_bytes(), out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Violation> {
        Self::from_utf8(take_slice(input)?).map_err(|_| Violation("text that is not UTF-8"))
    }
}

impl Wire for Arc<str> {
    fn put(&self, out: &mut Vec<u8>) {
        put_slice(self.as_bytes(), out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Violation> {
        String::take(input).map(Self::from)
    }
}

impl Wire for PathBuf {
    fn put(&self, out: &mut Vec<u8>) {
        put_slice(self.as_os_str().as_bytes(), out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Violation> {
        Ok(OsString::from_vec(take_slice(input)?).into())
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }

    fn take(input: &mut &[u8]) -> Result<Self, Violation> {
        bool::take(input)?.then(|| T::take(input)).transpose()
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Violation> {
        (0..u32::take(input)?).map(|_| T::take(input)).collect()
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Violation> {
        Ok((A::take(input)?, B::take(input)?))
    }
}

/// Declares a struct, or an enum with a tag for each variant, together with its encoding.
macro_rules! wire {
    ($(#[$meta:meta])* struct $name:ident {
        $($(#[$doc:meta])* $field:ident: $kind:ty,)*
    }) => {
        #[derive(Clone, Debug, PartialEq, Eq)]
        $(#[$meta])*
        pub struct $name {
            $($(#[$doc])* pub $field: $kind,)*
        }

        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn take(input: &mut &[u8]) -> Result<Self, Violation> {
                Ok(Self { $($field: Wire::take(input)?,)* })
            }
        }
    };
    ($(#[$meta:meta])* enum $name:ident {
        $($(#[$doc:meta])* $tag:literal => $variant:ident $(($($field:ident: $kind:ty),*))?,)*
    }) => {
        #[derive(Clone, Debug, PartialEq, Eq)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$doc])* $variant $(($($kind),*))?,)*
        }

        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $(($($field),*))? => {
                        out.push($tag);
                        $($($field.put(out);)*)?
                    })*
                }
            }

            fn take(input: &mut &[u8]) -> Result<Self, Violation> {
                match super::codec::take_array(input)? {
                    $([$tag] => Ok(Self::$variant $(($(<$kind as Wire>::take(input)?),*))?),)*
                    _ => Err(Violation("a record of an unknown kind")),
                }
            }
        }
    };
}

pub(super) use wire;
