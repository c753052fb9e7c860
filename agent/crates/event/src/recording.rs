//! Reads the JSON lines that `agent run` wrote.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use agent_base::diagnostics::{Diagnostics, Place};
use agent_base::messages::reason;
use agent_base::text_file::{self, NotText};
use serde_json::Value;

use crate::event::FORMAT_VERSION;

const FIX: &str = "record events with `agent run --format json`";

/// An event with the longest arguments, all escaped, takes under 1 MiB.
const MAX_LINE_BYTES: u64 = 4 << 20;

const BUFFER_BYTES: usize = 128 << 10;

/// Takes one event. It returns whether to go on, or else what is wrong with the line.
type Take<'a> = &'a mut dyn FnMut(Value) -> Result<bool, String>;

/// `-` is standard input.
pub fn read(path: &Path, diagnostics: &mut Diagnostics, take: Take) {
    with_file(path, diagnostics, |input, diagnostics| read_lines(input, diagnostics, take));
}

/// Opens a recording, which may be compressed, and reports a failure to read it.
pub fn with_file(
    path: &Path,
    diagnostics: &mut Diagnostics,
    read: impl FnOnce(Box<dyn BufRead>, &mut Diagnostics) -> io::Result<()>,
) {
    diagnostics.enter(&Place::of_file(path).file);
    if let Err(error) = open(path).and_then(|input| read(input, diagnostics)) {
        let cause = format!("cannot read it: {}", reason(&error));
        let is_forbidden = error.kind() == io::ErrorKind::PermissionDenied;
        let fix = if is_forbidden { "use sudo" } else { "check that it is a recording" };
        diagnostics.error(0, cause, fix);
    }
}

/// Hands each event of `input` to `take`, and reports the lines that are none.
pub fn read_lines(
    input: impl BufRead,
    diagnostics: &mut Diagnostics,
    take: Take,
) -> io::Result<()> {
    each_line(input, |number, line| {
        let taken = parse(line).and_then(|json| take(json).map_err(|cause| (cause, FIX)));
        taken.map_err(|(cause, fix)| diagnostics.error(number, cause, fix)).unwrap_or(true)
    })
}

/// Hands each line that isn't empty to `take`, with its number, until that returns false.
pub fn each_line(
    input: impl BufRead,
    mut take: impl FnMut(usize, &[u8]) -> bool,
) -> io::Result<()> {
    let (mut input, mut line) = (text_file::decode_stream(input), Vec::new());
    for number in 1.. {
        line.clear();
        match (&mut input).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64 {
            0 => break,
            MAX_LINE_BYTES => {
                return Err(io::Error::other(format!("line {number} is over the limit of 4 MiB")));
            }
            _ => {}
        }
        // Files that were joined with `cat` each bring their byte order mark.
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if !line.is_empty() && !take(number, line) {
            break;
        }
    }
    Ok(())
}

fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    let mut input: Box<dyn BufRead> = match path.as_os_str() == "-" {
        true => Box::new(io::stdin().lock()),
        false => Box::new(BufReader::with_capacity(BUFFER_BYTES, File::open(path)?)),
    };
    // What logrotate can be told to compress with.
    let unpacked: Box<dyn Read> = match input.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(input)?),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new(input, true)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
        _ => return Ok(input),
    };
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, unpacked)))
}

/// Parses one line. The error is a cause and a fix.
pub fn parse(line: &[u8]) -> Result<Value, (String, &'static str)> {
    let json: Value =
        serde_json::from_slice(line).map_err(|error| match text_file::decode(line) {
            Ok(_) => (format!("not JSON, from column {}", error.column()), FIX),
            Err(not_text) => (not_text.to_string(), NotText::FIX),
        })?;
    match json["agent"]["format_version"].as_i64() {
        Some(version) if version > FORMAT_VERSION => Err((
            format!("events of format version {version} are newer than this agent"),
            "upgrade it",
        )),
        _ => Ok(json),
    }
}
