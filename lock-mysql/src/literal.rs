//! How bytes are written in statements.

use std::fmt;

/// Bytes as a literal, which no character set or SQL mode can misread.
pub(crate) struct Hex<'a>(pub(crate) &'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = vec![0; self.0.len() * 2];
        hex::encode_to_slice(self.0, &mut digits).or(Err(fmt::Error))?;
        write!(f, "x'{}'", str::from_utf8(&digits).or(Err(fmt::Error))?)
    }
}

/// Literals with commas between them.
pub(crate) fn list<'a>(items: impl IntoIterator<Item = &'a [u8]>) -> String {
    items.into_iter().map(|bytes| Hex(bytes).to_string()).collect::<Vec<_>>().join(",")
}
