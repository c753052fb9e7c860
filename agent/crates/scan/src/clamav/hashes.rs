//! Digests of files or of sections, in flat arrays. They are sorted by the file's size first, so a file of
//! a size that no signature has is never hashed.

use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::names::NameId;
use super::syntax::{LineError, number};
use crate::search::{CHUNK_BYTES, Deadline, TimedOut};

const ANY_SIZE: u32 = u32::MAX;
const BAD_DIGEST: LineError = LineError::Malformed(
    "the digest is not MD5, SHA-1 or SHA-256",
    "write 32, 40 or 64 hexadecimal digits",
);

struct Entry<const N: usize> {
    size: u32,
    digest: [u8; N],
    name: NameId,
}

const _: () = assert!(size_of::<Entry<16>>() == 24);

#[derive(Default)]
struct Table<const N: usize>(Vec<Entry<N>>);

impl<const N: usize> Table<N> {
    fn add(&mut self, digest: &str, size: u32, name: NameId) -> Result<(), LineError> {
        let digest = const_hex::decode_to_array(digest).map_err(|_| BAD_DIGEST)?;
        self.0.push(Entry { size, digest, name });
        Ok(())
    }

    fn sort(&mut self) {
        self.0.sort_unstable_by(|a, b| a.size.cmp(&b.size).then_with(|| a.digest.cmp(&b.digest)));
        self.0.shrink_to_fit();
    }

    /// The entries for this size, and those for any.
    fn candidates(&self, size: u64) -> [&[Entry<N>]; 2] {
        [size, ANY_SIZE.into()].map(|size| {
            let rest = &self.0[self.0.partition_point(|entry| u64::from(entry.size) < size)..];
            &rest[..rest.partition_point(|entry| u64::from(entry.size) == size)]
        })
    }

    fn has_size(&self, size: u64) -> bool {
        self.candidates(size).iter().any(|entries| !entries.is_empty())
    }

    /// A hasher, if some entry may be for content of that size, or with `is_exact` false a larger one.
    fn start<D: Digest>(&self, size: u64, is_exact: bool) -> Option<D> {
        let has_larger = || self.0.last().is_some_and(|entry| u64::from(entry.size) >= size);
        (size < ANY_SIZE.into() && if is_exact { self.has_size(size) } else { has_larger() })
            .then(D::new)
    }

    fn report(&self, hasher: Option<impl Digest>, size: u64, report: &mut dyn FnMut(NameId)) {
        let Some(digest) = hasher.map(Digest::finalize) else { return };
        for entries in self.candidates(size) {
            let rest = &entries[entries.partition_point(|entry| entry.digest[..] < digest[..])..];
            rest.iter()
                .take_while(|entry| entry.digest[..] == digest[..])
                .for_each(|entry| report(entry.name));
        }
    }
}

#[derive(Default)]
pub struct Hashes {
    md5: Table<16>,
    sha1: Table<20>,
    sha256: Table<32>,
}

impl Hashes {
    pub(super) fn add(&mut self, digest: &str, size: &str, name: NameId) -> Result<(), LineError> {
        let size = match size {
            "*" => ANY_SIZE,
            _ => number(size).map(|size| size as u32).filter(|&size| size != ANY_SIZE).ok_or(
                LineError::Malformed(
                    "bad size",
                    "write the file's length in bytes, under 4 GiB, or `*`",
                ),
            )?,
        };
        match digest.len() {
            32 => self.md5.add(digest, size, name),
            40 => self.sha1.add(digest, size, name),
            64 => self.sha256.add(digest, size, name),
            _ => Err(BAD_DIGEST),
        }
    }

    /// Call it after the last `add` and before the first `search`.
    pub fn sort(&mut self) {
        self.md5.sort();
        self.sha1.sort();
        self.sha256.sort();
    }

    pub fn count(&self) -> usize {
        self.md5.0.len() + self.sha1.0.len() + self.sha256.0.len()
    }

    pub fn has_size(&self, size: u64) -> bool {
        self.md5.has_size(size) || self.sha1.has_size(size) || self.sha256.has_size(size)
    }

    pub fn start(&self, size: u64, is_exact: bool) -> Digests<'_> {
        let (md5, sha1) = (self.md5.start(size, is_exact), self.sha1.start(size, is_exact));
        Digests { hashes: self, md5, sha1, sha256: self.sha256.start(size, is_exact), done: 0 }
    }

    pub fn search(
        &self,
        content: &[u8],
        deadline: Option<Deadline>,
        report: &mut dyn FnMut(NameId),
    ) -> Result<(), TimedOut> {
        let mut digests = self.start(content.len() as u64, true);
        digests.add(0, content, deadline).map(|()| digests.finish(report))
    }
}

/// The digests of one file, as it is read.
pub struct Digests<'a> {
    hashes: &'a Hashes,
    md5: Option<Md5>,
    sha1: Option<Sha1>,
    sha256: Option<Sha256>,
    done: u64,
}

impl Digests<'_> {
    /// Takes the bytes at `start`. They may overlap the last ones, or follow them after zeros.
    pub fn add(
        &mut self,
        start: u64,
        bytes: &[u8],
        deadline: Option<Deadline>,
    ) -> Result<(), TimedOut> {
        static ZEROS: [u8; 4096] = [0; 4096];
        let is_wanted = self.md5.is_some() || self.sha1.is_some() || self.sha256.is_some();
        while is_wanted && self.done < start + bytes.len() as u64 {
            deadline.map_or(Ok(()), Deadline::check)?;
            let rest = match self.done.checked_sub(start) {
                Some(within) => &bytes[within as usize..],
                None => &ZEROS[..ZEROS.len().min((start - self.done) as usize)],
            };
            let chunk = &rest[..rest.len().min(CHUNK_BYTES)];
            self.md5.iter_mut().for_each(|it| it.update(chunk));
            self.sha1.iter_mut().for_each(|it| it.update(chunk));
            self.sha256.iter_mut().for_each(|it| it.update(chunk));
            self.done += chunk.len() as u64;
        }
        Ok(())
    }

    pub fn finish(self, report: &mut dyn FnMut(NameId)) {
        self.hashes.md5.report(self.md5, self.done, report);
        self.hashes.sha1.report(self.sha1, self.done, report);
        self.hashes.sha256.report(self.sha256, self.done, report);
    }
}
