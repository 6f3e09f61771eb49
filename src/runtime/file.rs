//! Files that users name.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// Reads just past `limit`, so that a huge or endless file can be refused at once. `-` is standard input.
pub fn read_past(file: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(open(file)?) };
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

/// A FIFO that nobody writes to is empty, and is not waited for.
fn open(file: &Path) -> io::Result<File> {
    let opened = rustix::fs::open(file, OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty())?;
    rustix::fs::fcntl_setfl(&opened, OFlags::empty())?;
    Ok(opened.into())
}
