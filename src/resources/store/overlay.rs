//! A database file that seems to take writes, and stays as it is.

use std::{collections::HashMap, fs::File, os::unix::fs::FileExt};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

const BLOCK_BYTES: usize = 4096;

#[derive(Debug)]
pub struct Overlay {
    file: File,
    state: Mutex<OverlayState>,
}

#[derive(Debug)]
struct OverlayState {
    length: u64,
    /// From here on the file's own bytes no longer show.
    file_length: u64,
    written: HashMap<u64, Vec<u8>>,
}

impl Overlay {
    pub fn new(file: File) -> std::io::Result<Self> {
        let length = file.metadata()?.len();
        Ok(Self { file, state: OverlayState { length, file_length: length, written: HashMap::new() }.into() })
    }

    fn block(&self, state: &OverlayState, start: u64) -> Result<Vec<u8>, BackendError> {
        if let Some(written) = state.written.get(&start) {
            return Ok(written.clone());
        }
        let mut block = vec![0; BLOCK_BYTES];
        let shown = state.file_length.saturating_sub(start).min(BLOCK_BYTES as u64);
        self.file.read_exact_at(&mut block[..shown as usize], start).map_err(BackendError::Io)?;
        Ok(block)
    }
}

/// For each block that a range touches: its start, and the part of the block and of the range.
fn pieces(
    offset: u64,
    length: usize,
) -> impl Iterator<Item = (u64, std::ops::Range<usize>, std::ops::Range<usize>)> {
    let skipped = (offset % BLOCK_BYTES as u64) as usize;
    (0..skipped + length).step_by(BLOCK_BYTES).map(move |start| {
        let from = start.max(skipped);
        let to = (start + BLOCK_BYTES).min(skipped + length);
        (offset - skipped as u64 + start as u64, from - start..to - start, from - skipped..to - skipped)
    })
}

impl StorageBackend for Overlay {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.state.lock().length)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let state = self.state.lock();
        if offset.saturating_add(out.len() as u64) > state.length {
            return Err(BackendError::Io(std::io::ErrorKind::UnexpectedEof.into()));
        }
        for (start, in_block, in_range) in pieces(offset, out.len()) {
            out[in_range].copy_from_slice(&self.block(&state, start)?[in_block]);
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let mut state = self.state.lock();
        state.length = length;
        state.file_length = state.file_length.min(length);
        state.written.retain(|start, _| *start < length);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let mut state = self.state.lock();
        for (start, in_block, in_range) in pieces(offset, data.len()) {
            let mut block = self.block(&state, start)?;
            block[in_block].copy_from_slice(&data[in_range]);
            state.written.insert(start, block);
        }
        Ok(())
    }
}
