//! Where an executable's entry point and sections are in its file.

use std::ops::Range;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::read::pe::{ImageNtHeaders, ImageOptionalHeader};
use object::{Endianness, FileKind, LittleEndian, elf, pe};

use super::syntax::LineError::{self, Malformed, Unsupported};
use super::syntax::number;

/// The files that a pattern is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileType {
    Any,
    Pe,
    Elf,
    MachO,
    Text,
}

impl FileType {
    pub const ALL: [Self; 5] = [Self::Any, Self::Pe, Self::Elf, Self::MachO, Self::Text];

    /// From a signature's target.
    pub fn parse(target: &str) -> Result<Self, LineError> {
        match if target == "*" { Some(0) } else { number(target) } {
            None => Err(Malformed(
                "bad target",
                "write 0 for any file, 1 for PE, 6 for ELF or 7 for text",
            )),
            Some(0) => Ok(Self::Any),
            Some(1) => Ok(Self::Pe),
            Some(6) => Ok(Self::Elf),
            Some(7) => Ok(Self::Text),
            Some(9) => Ok(Self::MachO),
            Some(3) => Err(Unsupported("for HTML")),
            Some(_) => Err(Unsupported("for other file types")),
        }
    }
}

#[derive(Default)]
pub struct Layout {
    pub entry: Option<usize>,
    /// The offset and the size of each.
    pub sections: Vec<(usize, usize)>,
    /// The bytes of a PE file's sections, as their digests cover them.
    pub digested: Vec<Range<usize>>,
}

/// A file with damaged tables still has its format, but no positions.
pub fn examine(content: &[u8]) -> Option<(FileType, Layout)> {
    let (target, layout) = match FileKind::parse(content) {
        Ok(FileKind::Elf32) => (FileType::Elf, of_elf::<elf::FileHeader32<Endianness>>(content)),
        Ok(FileKind::Elf64) => (FileType::Elf, of_elf::<elf::FileHeader64<Endianness>>(content)),
        Ok(FileKind::Pe32) => (FileType::Pe, of_pe::<pe::ImageNtHeaders32>(content)),
        Ok(FileKind::Pe64) => (FileType::Pe, of_pe::<pe::ImageNtHeaders64>(content)),
        _ if content.starts_with(b"\x7fELF") => (FileType::Elf, None),
        _ if content.starts_with(b"MZ") => (FileType::Pe, None),
        _ if matches!(
            content,
            [0xce | 0xcf, 0xfa, 0xed, 0xfe, ..] | [0xfe, 0xed, 0xfa, 0xce | 0xcf, ..]
        ) =>
        {
            (FileType::MachO, None)
        }
        _ => return None,
    };
    Some((target, layout.unwrap_or_default()))
}

fn of_elf<Header: FileHeader<Endian = Endianness>>(content: &[u8]) -> Option<Layout> {
    let header = Header::parse(content).ok()?;
    let endian = header.endian().ok()?;
    let address: u64 = header.e_entry(endian).into();
    let entry =
        header.program_headers(endian, content).unwrap_or_default().iter().find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr(endian).into())?;
            let offset = within.checked_add(segment.p_offset(endian).into())?;
            (within < segment.p_memsz(endian).into()).then_some(offset as usize)
        });
    let sections = header.section_headers(endian, content).unwrap_or_default().iter();
    let sections = sections
        .map(|it| (it.sh_offset(endian).into() as usize, it.sh_size(endian).into() as usize));
    Some(Layout { entry, sections: sections.collect(), digested: Vec::new() })
}

fn of_pe<Headers: ImageNtHeaders>(content: &[u8]) -> Option<Layout> {
    let mut offset = pe::ImageDosHeader::parse(content).ok()?.nt_headers_offset().into();
    let (headers, _) = Headers::parse(content, &mut offset).ok()?;
    let (table, optional) = (headers.sections(content, offset).ok()?, headers.optional_header());
    let address = optional.address_of_entry_point();
    let entry = table.pe_file_range_at(address).map(|(offset, _)| offset);
    let entry = entry.or((address < optional.size_of_headers()).then_some(address));
    let sections = table.iter().map(|it| {
        (
            it.pointer_to_raw_data.get(LittleEndian) as usize,
            it.size_of_raw_data.get(LittleEndian) as usize,
        )
    });
    let sections = Vec::from_iter(sections);
    // Windows falls back on 512 if the sections aren't aligned as the header says.
    let stated = (optional.file_alignment() as usize).max(1);
    let fits_only_512 =
        |&(start, size): &(usize, usize)| size > 0 && start % stated != 0 && start % 512 == 0;
    let alignment = if sections.iter().any(fits_only_512) { 512 } else { stated };
    let aligned = |&(start, size): &(usize, usize)| {
        let start = start - start % alignment;
        start..content.len().min(start + size.next_multiple_of(alignment))
    };
    let digested = sections.iter().map(aligned).filter(|range| !range.is_empty()).collect();
    Some(Layout { entry: entry.map(|entry| entry as usize), sections, digested })
}
