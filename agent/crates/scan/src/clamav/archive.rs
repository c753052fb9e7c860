//! Reads a `.cvd`, `.cld` or `.cud`: a header of 512 bytes, then a tar file that may be gzipped.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use agent_base::diagnostics::{Diagnostics, Place};
use agent_base::messages::reason;
use flate2::bufread::GzDecoder;
use md5::{Digest, Md5};

use super::lines::{Builder, Kind};
use super::signature;

const HEADER_BYTES: usize = 512;
/// Several times ClamAV's largest.
const MAX_UNPACKED_BYTES: u64 = 2 << 30;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("it has no ClamAV-VDB header")]
    Header,
    #[error("its content doesn't have the MD5 digest that its header states")]
    Checksum,
    #[error("it doesn't have ClamAV's digital signature")]
    Signature,
    #[error("it unpacks to more than 2 GiB")]
    TooLarge,
    #[error("it holds no files")]
    Empty,
    #[error("it is cut short")]
    Truncated,
    #[error("cannot unpack it: {}", reason(.0))]
    Damaged(#[from] io::Error),
}

pub fn read_archive(
    path: &Path,
    file: impl Read + Seek,
    builder: &mut Builder,
    diagnostics: &mut Diagnostics,
) {
    if let Err(error) = unpack(path, BufReader::new(file), builder, diagnostics) {
        let fix = match error {
            Error::Signature => "download it again, or if you trust it unsigned, name it .cud",
            _ => "download it again",
        };
        diagnostics.add(Place::of_file(path), true, error, fix);
    }
}

fn unpack(
    path: &Path,
    mut input: impl BufRead + Seek,
    builder: &mut Builder,
    diagnostics: &mut Diagnostics,
) -> Result<(), Error> {
    let mut header = [0; HEADER_BYTES];
    input.read_exact(&mut header).map_err(|_| Error::Header)?;
    let fields = header.strip_prefix(b"ClamAV-VDB:").ok_or(Error::Header)?;
    let mut fields = fields.split(|&byte| byte == b':').skip(4);
    let (stated, signature) =
        (fields.next().ok_or(Error::Header)?, fields.next().unwrap_or_default());
    // A `.cld` was patched and a `.cud` is unsigned, so their headers have no valid digest.
    if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("cvd")) {
        let md5 = md5_of_rest(&mut input)?;
        if const_hex::decode_to_array(stated).ok() != Some(md5) {
            return Err(Error::Checksum);
        }
        if !signature::is_official(&md5, signature) {
            return Err(Error::Signature);
        }
        input.seek(SeekFrom::Start(HEADER_BYTES as u64))?;
    }
    let is_gzipped = input.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let tar: Box<dyn Read> =
        if is_gzipped { Box::new(GzDecoder::new(input)) } else { Box::new(input) };
    let (mut archive, mut is_empty) = (tar::Archive::new(tar.take(MAX_UNPACKED_BYTES)), true);
    // Raw, since a long name would be read into memory whatever its size.
    for entry in archive.entries()?.raw(true) {
        let entry = entry?;
        is_empty = false;
        if entry.raw_file_position().saturating_add(entry.size()) >= MAX_UNPACKED_BYTES {
            return Err(Error::TooLarge);
        }
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let size = entry.size();
        let mut content = BufReader::new(entry.take(size));
        match name.rsplit_once('.').map(|(_, extension)| (extension, Kind::of(extension))) {
            Some((_, Some(kind))) => {
                diagnostics.enter(&format!("{}({name})", path.display()).into());
                builder.read(kind, &mut content, diagnostics)?;
            }
            // The licence, the list of members, settings and file types aren't signatures.
            None | Some(("info" | "cfg" | "ftm", _)) => {}
            Some(_) => builder.leave_out("other files in an archive".into()),
        }
        io::copy(&mut content, &mut io::sink())?;
        if content.into_inner().limit() > 0 {
            return Err(Error::Truncated);
        }
    }
    // gzip's own checksum comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    if is_empty { Err(Error::Empty) } else { Ok(()) }
}

fn md5_of_rest(input: &mut impl BufRead) -> io::Result<[u8; 16]> {
    let mut md5 = Md5::new();
    while let chunk @ [_, ..] = input.fill_buf()? {
        md5.update(chunk);
        let length = chunk.len();
        input.consume(length);
    }
    Ok(md5.finalize().into())
}
