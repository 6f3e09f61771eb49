//! Files that users name.

use std::io::{self, Read};
use std::path::Path;

/// Reads just past `limit`, so that a huge or endless file can be refused at once. `-` is standard input.
pub fn read_past(file: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(file)?) };
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}
