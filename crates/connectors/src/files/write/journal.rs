//! The commits since the last roll, in one file, so that a commit costs one sync.
//!
//! A commit is the length of its head, the head as JSON, its pieces, and a checksum of all three.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::bulk::{self, Bulk};
use super::encoder::{Draft, Output, Piece};
use super::place::{Place, damaged};
use super::shape::Shape;
use crate::Marker;
use crate::files::store::{sync_parent, unless_missing};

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
    /// By folder: what the commit has added to files beside the journal.
    #[serde(default)]
    bulk: BTreeMap<String, Bulk>,
}

#[derive(Default)]
struct FolderPieces {
    /// The folder's first rows.
    bulk: Option<Bulk>,
    places: Vec<Place>,
    bytes: u64,
}

/// A file that a roll makes.
pub struct Planned<'a> {
    pub folder: &'a str,
    /// Its start, which is written already.
    pub bulk: Option<&'a Bulk>,
    pub pieces: &'a [Place],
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
    bulk_bytes: u64,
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
            bulk_bytes: 0,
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
    pub fn append(&mut self, spool: &Path, mut output: Output, marker: Marker) -> io::Result<()> {
        let bulk = self.write_bulk(spool, &output.pieces)?;
        (output.pieces).retain(|piece| !bulk.contains_key(&piece.folder));
        self.write_commit(&output, bulk, marker)?;
        self.file.sync_data()
    }

    /// A folder's rows keep their order, so once some are in the journal the others follow them.
    fn write_bulk(&self, spool: &Path, pieces: &[Piece]) -> io::Result<BTreeMap<String, Bulk>> {
        let (shape, mut added) = (&self.opening.shape, BTreeMap::new());
        let Some(header) = shape.plain_header() else {
            return Ok(added);
        };
        let mut by_folder: BTreeMap<&str, Vec<&[u8]>> = BTreeMap::new();
        for Piece { folder, bytes } in pieces {
            by_folder.entry(folder).or_default().push(bytes);
        }
        let (blank, mut next_number) = (FolderPieces::default(), self.folders.len());
        for (name, mut pieces) in by_folder {
            let folder = self.folders.get(name).unwrap_or(&blank);
            let bytes: u64 = pieces.iter().map(|piece| piece.len() as u64).sum();
            let is_one_file = (folder.bytes + bytes) / shape.roll_bytes < 2;
            if bytes < bulk::LEAST_BYTES || !is_one_file || !folder.places.is_empty() {
                continue;
            }
            let first = Bulk {
                number: next_number,
                places: Vec::new(),
            };
            if folder.bulk.is_none() {
                pieces.insert(0, header);
                next_number += 1;
            }
            let bulk = folder.bulk.as_ref().unwrap_or(&first);
            added.insert(name.into(), bulk.append(spool, pieces.iter().map(Ok))?);
        }
        Ok(added)
    }

    pub fn append_unsynced(&mut self, output: &Output, marker: Marker) -> io::Result<()> {
        self.write_commit(output, BTreeMap::new(), marker)
    }

    fn write_commit(
        &mut self,
        output: &Output,
        bulk: BTreeMap<String, Bulk>,
        marker: Marker,
    ) -> io::Result<()> {
        let Output { pieces, drafts } = output;
        let describe = |piece: &Piece| (piece.folder.clone(), piece.bytes.len() as u64);
        let head = Head {
            opening: (self.length == 0).then(|| self.opening.clone()),
            marker,
            pieces: pieces.iter().map(describe).collect(),
            drafts: drafts.clone(),
            bulk,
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
        for (folder, added) in head.bulk {
            let folder = self.folders.entry(folder).or_default();
            self.bulk_bytes += added.length() - folder.bytes;
            folder.bytes = added.length();
            self.fullest = self.fullest.max(folder.bytes);
            match &mut folder.bulk {
                Some(bulk) => bulk.places.extend(added.places),
                none => *none = Some(added),
            }
        }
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
            || self.length + self.bulk_bytes >= MAX_BYTES.max(roll_bytes)
            || self.pieces >= MAX_PIECES
            || !self.drafts.is_empty()
    }

    /// A folder's files are of about one size, so that no small remainder is left.
    pub fn files(&self) -> Vec<Planned<'_>> {
        let mut files = Vec::new();
        for (name, folder) in &self.folders {
            let share = folder.bytes / (folder.bytes / self.opening.shape.roll_bytes).max(1);
            let mut bulk = folder.bulk.as_ref();
            let mut gathered = bulk.map_or(0, Bulk::length);
            let fills_a_file = |piece: &Place| {
                gathered += piece.bytes;
                let is_full = gathered >= share;
                gathered %= share.max(1);
                is_full
            };
            let shares = folder.places.split_inclusive(fills_a_file);
            let bulk_alone = folder.places.is_empty().then_some(&[][..]);
            files.extend(shares.chain(bulk_alone).map(|pieces| Planned {
                folder: name,
                bulk: bulk.take(),
                pieces,
            }));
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
        piece.read(&self.file)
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
