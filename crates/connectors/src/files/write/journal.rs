//! The commits since the last roll, in one file, so that a commit costs one sync.
//!
//! A commit is the length of its head, the head as JSON, its pieces, and a checksum of all three.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::encoder::{Draft, Output, Piece};
use super::shape::Shape;
use crate::Marker;
use crate::files::store::{invalid, sync_parent, unless_missing};

/// Past either, the journal rolls however small its files will be.
const MAX_BYTES: u64 = 2 << 30;
const MAX_PIECES: usize = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Opening {
    /// The marker of the roll before.
    pub after: Option<Marker>,
    pub shape: Shape,
}

#[derive(Serialize, Deserialize)]
struct Head {
    /// In the first commit.
    opening: Option<Opening>,
    marker: Marker,
    /// The folder and length of each piece.
    pieces: Vec<(String, u64)>,
    #[serde(default)]
    drafts: Vec<Draft>,
}

/// Where a piece is in the file. The checksum is held only in memory, and lets a roll check the
/// pieces in its own order as it reads them.
pub struct Place {
    offset: u64,
    bytes: u64,
    checksum: u64,
}

#[derive(Default)]
struct FolderPieces {
    places: Vec<Place>,
    bytes: u64,
}

pub struct Journal {
    file: File,
    pub opening: Opening,
    /// Of the last commit.
    pub marker: Marker,
    pub length: u64,
    pub drafts: Vec<Draft>,
    folders: BTreeMap<String, FolderPieces>,
    pieces: usize,
    fullest: u64,
}

impl Journal {
    /// Replaces what is at `path`.
    pub fn create(path: &Path, opening: Opening, marker: Marker) -> io::Result<Self> {
        let mut options = File::options();
        let file = options
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .open(path)?;
        sync_parent(path)?;
        Ok(Self::empty(file, opening, marker))
    }

    pub fn empty(file: File, opening: Opening, marker: Marker) -> Self {
        Self {
            file,
            opening,
            marker,
            length: 0,
            drafts: Vec::new(),
            folders: BTreeMap::new(),
            pieces: 0,
            fullest: 0,
        }
    }

    /// The whole commits at `path`, if there are any, for a roll.
    pub fn recover(path: &Path) -> io::Result<Option<Self>> {
        let Some(file) = unless_missing(File::open(path))? else {
            return Ok(None);
        };
        let (mut reader, mut journal) = (BufReader::new(&file), None);
        while let Some((mut head, head_bytes, checksums)) = read_commit(&mut reader)? {
            if let Some(opening) = head.opening.take() {
                journal = Some(Self::empty(file.try_clone()?, opening, head.marker));
            }
            if let Some(journal) = &mut journal {
                journal.note(head, head_bytes, checksums);
            }
        }
        Ok(journal)
    }

    /// Returns once the commit is durable.
    pub fn append(&mut self, output: &Output, marker: Marker) -> io::Result<()> {
        self.append_unsynced(output, marker)?;
        self.file.sync_data()
    }

    pub fn append_unsynced(&mut self, output: &Output, marker: Marker) -> io::Result<()> {
        let Output { pieces, drafts } = output;
        let describe = |piece: &Piece| (piece.folder.clone(), piece.bytes.len() as u64);
        let head = Head {
            opening: (self.length == 0).then(|| self.opening.clone()),
            marker,
            pieces: pieces.iter().map(describe).collect(),
            drafts: drafts.clone(),
        };
        let json = serde_json::to_vec(&head)?;
        let length = (json.len() as u64).to_le_bytes();
        let (mut out, mut checksum) = (BufWriter::with_capacity(64 << 10, &self.file), Xxh3::new());
        for bytes in [&length[..], &json[..]] {
            checksum.update(bytes);
            out.write_all(bytes)?;
        }
        let mut checksums = Vec::with_capacity(pieces.len());
        for piece in pieces {
            checksums.push(xxh3_64(&piece.bytes));
            checksum.update(&piece.bytes);
            out.write_all(&piece.bytes)?;
        }
        out.write_all(&checksum.digest().to_le_bytes())?;
        out.into_inner()?;
        self.note(head, json.len() as u64, checksums);
        Ok(())
    }

    fn note(&mut self, head: Head, head_bytes: u64, checksums: Vec<u64>) {
        self.marker = head.marker;
        self.drafts.extend(head.drafts);
        self.pieces += head.pieces.len();
        self.length += 8 + head_bytes;
        for ((folder, bytes), checksum) in head.pieces.into_iter().zip(checksums) {
            let folder = self.folders.entry(folder).or_default();
            folder.places.push(Place {
                offset: self.length,
                bytes,
                checksum,
            });
            folder.bytes += bytes;
            self.fullest = self.fullest.max(folder.bytes);
            self.length += bytes;
        }
        self.length += 8;
    }

    pub fn is_full(&self) -> bool {
        let roll_bytes = self.opening.shape.roll_bytes;
        self.fullest >= roll_bytes
            || self.length >= MAX_BYTES.max(roll_bytes)
            || self.pieces >= MAX_PIECES
            || !self.drafts.is_empty()
    }

    /// The files that it makes: the folder and the pieces of each. A folder's files are of about
    /// one size, so that no small remainder is left.
    pub fn files(&self) -> Vec<(&str, &[Place])> {
        let mut files = Vec::new();
        for (name, folder) in &self.folders {
            let share = folder.bytes / (folder.bytes / self.opening.shape.roll_bytes).max(1);
            let mut gathered = 0;
            let fills_a_file = |piece: &Place| {
                gathered += piece.bytes;
                let is_full = gathered >= share;
                gathered %= share.max(1);
                is_full
            };
            let shares = folder.places.split_inclusive(fills_a_file);
            files.extend(shares.map(|pieces| (name.as_str(), pieces)));
        }
        files
    }

    /// Makes one of its `files` at `path`, durably.
    pub fn write_file(&self, pieces: &[Place], path: &Path) -> io::Result<()> {
        let mut out = BufWriter::new(File::create(path)?);
        let pieces = pieces.iter().map(|piece| self.read(piece));
        self.opening.shape.write(pieces, &mut out)?;
        out.into_inner()?.sync_data()
    }

    pub fn read(&self, piece: &Place) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; piece.bytes as usize];
        match self.file.read_exact_at(&mut bytes, piece.offset) {
            Ok(()) if xxh3_64(&bytes) == piece.checksum => Ok(bytes),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => Err(damaged()),
        }
    }
}

/// The next commit's head, the head's length, and a checksum of each piece. `None` at the end, or
/// where a crash cut a commit short.
fn read_commit(reader: &mut impl Read) -> io::Result<Option<(Head, u64, Vec<u64>)>> {
    let (mut checksum, mut bytes) = (Xxh3::new(), Vec::new());
    let mut next = |length: u64, bytes: &mut Vec<u8>| {
        bytes.clear();
        reader.by_ref().take(length).read_to_end(bytes)?;
        let before = checksum.digest();
        checksum.update(bytes);
        io::Result::Ok(before)
    };
    next(8, &mut bytes)?;
    let Ok(head_bytes) = bytes[..].try_into().map(u64::from_le_bytes) else {
        return Ok(None);
    };
    next(head_bytes, &mut bytes)?;
    let Ok(head) = serde_json::from_slice::<Head>(&bytes) else {
        return Ok(None);
    };
    let mut checksums = Vec::new();
    for (_, length) in &head.pieces {
        next(*length, &mut bytes)?;
        checksums.push(xxh3_64(&bytes));
    }
    let expected = next(8, &mut bytes)?;
    match bytes == expected.to_le_bytes() {
        true => Ok(Some((head, head_bytes, checksums))),
        // Nothing is written after a commit until that one is whole.
        false if reader.read(&mut [0])? > 0 => Err(damaged()),
        false => Ok(None),
    }
}

fn damaged() -> io::Error {
    invalid("the output that waits in the data directory's spool/ is damaged. Restore a backup")
}
