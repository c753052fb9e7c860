//! Goes through the members of archives, by the libraries for each format.

pub mod format;
pub mod meter;

use std::io::{self, BufRead, BufReader, Read, Seek};

use flate2::bufread::GzDecoder;
use zip::result::ZipError;

use self::format::{Format, HEAD_BYTES};

/// How many zeros after an archive's end are passed over, in search of another.
const MAX_PADDING_BYTES: u64 = 16 << 20;

/// A file in an archive.
pub struct Member<'a> {
    /// `None` for the content of a compressed file, and for what follows an archive's end.
    pub name: Option<String>,
    /// What the archive says, which may be false.
    pub size: Option<u64>,
    /// Its bytes, or why they can't be had.
    pub content: Result<&'a mut dyn Read, &'static str>,
}

/// Takes each member. An error ends the archive.
pub type Visitor<'a> = &'a mut dyn FnMut(Member) -> io::Result<()>;

fn name_of(bytes: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(bytes).into())
}

/// For every format but zip. `is_searched` says that all of the input is also searched as it is.
pub fn stream(
    format: Format,
    input: &mut dyn Read,
    is_searched: bool,
    visit: Visitor,
) -> io::Result<()> {
    let mut input = BufReader::with_capacity(64 << 10, input);
    archive(format, &mut input, visit)?;
    // `tar --ignore-zeros` goes on to an archive that was appended, and `unzip` looks at the end.
    let mut padding = (&mut input).take(MAX_PADDING_BYTES);
    while let zeros @ 1.. = padding.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
        padding.consume(zeros);
    }
    let mut head = Vec::new();
    (&mut input).take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    if head.is_empty() || (is_searched && Format::of(&head).is_none()) {
        return Ok(());
    }
    visit(Member { name: None, size: None, content: Ok(&mut head.as_slice().chain(input)) })
}

fn archive(format: Format, input: &mut impl BufRead, visit: Visitor) -> io::Result<()> {
    let mut decoder: Box<dyn Read> = match format {
        Format::Gzip => Box::new(Gzip(Some(GzDecoder::new(input)))),
        Format::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
        Format::Xz => Box::new(lzma_rust2::XzReader::new(input, true)),
        Format::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(input)?;
            // Enough for `zstd --long=29`. The window is touched only as far as the output goes.
            decoder.window_log_max(29)?;
            Box::new(decoder)
        }
        Format::Tar => return tar(input, visit),
        Format::Deb => return deb(input, visit),
        Format::Zip => return Err(io::ErrorKind::NotSeekable.into()),
    };
    visit(Member { name: None, size: None, content: Ok(&mut decoder) })
}

/// Like gzip itself, it reads any number of streams, and leaves whatever follows them.
struct Gzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.0 {
            match decoder.read(out)? {
                0 if !out.is_empty() => {}
                count => return Ok(count),
            }
            let has_more = matches!(decoder.get_mut().fill_buf()?, [0x1f] | [0x1f, 0x8b, ..]);
            self.0 = self.0.take().filter(|_| has_more).map(|it| GzDecoder::new(it.into_inner()));
        }
        Ok(0)
    }
}

fn tar(input: impl BufRead, visit: Visitor) -> io::Result<()> {
    let mut archive = tar::Archive::new(input);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (name, size) = (name_of(&entry.path_bytes()), entry.size());
        if size > 0 {
            visit(Member { name, size: Some(size), content: Ok(&mut entry) })?;
        }
    }
    Ok(())
}

fn deb(input: impl Read, visit: Visitor) -> io::Result<()> {
    let mut archive = ar::Archive::new(input);
    while let Some(entry) = archive.next_entry() {
        let mut entry = entry?;
        let (name, size) = (name_of(entry.header().identifier()), Some(entry.header().size()));
        visit(Member { name, size, content: Ok(&mut entry) })?;
    }
    Ok(())
}

/// Unless it `is_sure`, what has no directory is taken for some other kind of file.
pub fn zip(mut input: impl Read + Seek, is_sure: bool, visit: Visitor) -> io::Result<()> {
    let listed = match zip::ZipArchive::new(&mut input) {
        Err(_) if !is_sure => return Ok(()),
        Err(error) => Err(error.into()),
        Ok(archive) if !archive.has_duplicate_names() && (!is_sure || archive.offset() == 0) => {
            return zip_directory(archive, visit);
        }
        Ok(archive) => {
            let start = if is_sure { 0 } else { archive.offset() };
            zip_directory(archive, visit).map(|()| start)
        }
    };
    // The directory is missing, hides one member behind another, or is that of an appended zip.
    input.seek(io::SeekFrom::Start(*listed.as_ref().unwrap_or(&0)))?;
    while let Some(mut file) = zip::read::read_zipfile_from_stream(&mut input)? {
        let (name, size) = (name_of(file.name_raw()), Some(file.size()));
        visit(Member { name, size, content: Ok(&mut file) })?;
    }
    listed.map(drop)
}

fn zip_directory(mut archive: zip::ZipArchive<impl Read + Seek>, visit: Visitor) -> io::Result<()> {
    let names = Vec::from_iter(archive.file_names_raw().map(name_of));
    for (index, name) in names.into_iter().enumerate() {
        let why = match archive.by_index(index) {
            Ok(mut file) => {
                visit(Member { name, size: Some(file.size()), content: Ok(&mut file) })?;
                continue;
            }
            Err(
                ZipError::InvalidPassword
                | ZipError::UnsupportedArchive(ZipError::PASSWORD_REQUIRED),
            ) => "is encrypted",
            Err(ZipError::UnsupportedArchive(_) | ZipError::CompressionMethodNotSupported(_)) => {
                "is encrypted, or compressed in a way that isn't supported"
            }
            Err(_) => "is damaged",
        };
        visit(Member { name, size: None, content: Err(why) })?;
    }
    Ok(())
}
