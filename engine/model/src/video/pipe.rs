//! Input that can be read only once, from front to back.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;

use crate::inputs::STANDARD_INPUT;

/// No box before an MP4's index or its frames is longer.
const MAX_HEAD_BYTES: usize = 1 << 20;

pub(super) fn open(path: &Path) -> io::Result<File> {
    if path == STANDARD_INPUT { io::stdin().as_fd().try_clone_to_owned().map(File::from) } else { File::open(path) }
}

/// Whether it is an MP4 or QuickTime file whose frames come before their index. What is read is added to `head`.
pub(super) fn has_index_at_end(head: &mut Vec<u8>, rest: &mut impl Read) -> io::Result<bool> {
    let mut start = 0;
    while start < MAX_HEAD_BYTES {
        rest.take((start + 8).saturating_sub(head.len()) as u64).read_to_end(head)?;
        let Some(([length, kind, ..], _)) = head.get(start..).map(<[u8]>::as_chunks) else { break };
        match kind {
            b"mdat" => return Ok(true),
            b"ftyp" | b"free" | b"wide" | b"skip" | b"uuid" => start += u32::from_be_bytes(*length).max(8) as usize,
            _ => break,
        }
    }
    Ok(false)
}
