//! Tells archives and compressed files by their content.

use memchr::memmem;

/// How much of a file's start [`Format::of`] needs.
pub const HEAD_BYTES: usize = 512;
/// How far from a zip's end its last record can start.
pub const TAIL_BYTES: usize = 22 + u16::MAX as usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
    Tar,
    Deb,
    Zip,
}

impl Format {
    pub fn of(head: &[u8]) -> Option<Self> {
        Some(match head {
            [0x1f, 0x8b, 8, ..] => Self::Gzip,
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, 0x41 | 0x72, 0x59 | 0x45, ..] => {
                Self::Bzip2
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            // A frame that decoders skip may come first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [b'P', b'K', 3, 4, ..] => Self::Zip,
            _ if head.starts_with(b"!<arch>\ndebian-binary") => Self::Deb,
            _ if has_tar_checksum(head) => Self::Tar,
            _ => return None,
        })
    }

    /// Whether it holds one stream, and not members with names.
    pub fn is_compression(self) -> bool {
        matches!(self, Self::Gzip | Self::Bzip2 | Self::Xz | Self::Zstd)
    }
}

/// Whether a zip may follow some other content, as in a jar that starts with a script.
pub fn may_end_in_zip(content: &[u8]) -> bool {
    memmem::find(&content[content.len().saturating_sub(TAIL_BYTES)..], b"PK\x05\x06").is_some()
}

/// Old tar files have no magic number.
fn has_tar_checksum(head: &[u8]) -> bool {
    let is_right = |block| {
        let mut header = tar::Header::from_byte_slice(block).clone();
        let stated = header.cksum().ok()?;
        header.set_cksum();
        Some(header.cksum().ok()? == stated)
    };
    head.get(..HEAD_BYTES).and_then(is_right).unwrap_or(false)
}

/// The name that a compressed file's content would get.
pub fn unpacked_name(name: &str) -> String {
    let Some((stem, extension)) = name.rsplit_once('.') else { return name.into() };
    match &*extension.to_ascii_lowercase() {
        "gz" | "bz2" | "xz" | "zst" => stem.into(),
        "tgz" | "tbz2" | "txz" | "tzst" => format!("{stem}.tar"),
        _ => name.into(),
    }
}
