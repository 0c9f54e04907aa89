//! The sections that LLVM's instrumentation leaves in an executable or a shared library.

use super::bytes::{Cursor, Flaw, Names, read_names, reference_to};
use super::raw::Record;
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// As stored, which is one less than LLVM's name for it. These span LLVM 11 to 23.
const MAPPING_VERSIONS: std::ops::RangeInclusive<u32> = 3..=6;
const FIRST_VERSION_WITH_FOLDER: u32 = 5;
const FUNCTION_HEADER_BYTES: u64 = 28;

pub struct Executable<'a> {
    pub build_id: Option<&'a [u8]>,
    big_endian: bool,
    records: Cow<'a, [u8]>,
    names: Cow<'a, [u8]>,
    unused_names: Cow<'a, [u8]>,
    file_tables: Cow<'a, [u8]>,
    functions: Cow<'a, [u8]>,
}

pub struct FunctionRecord<'a> {
    pub name: u64,
    pub hash: u64,
    pub file_table: u64,
    pub mapping: &'a [u8],
}

impl<'a> Executable<'a> {
    pub fn parse(bytes: &'a [u8]) -> object::Result<Self> {
        let file = object::File::parse(bytes)?;
        let section = |name| file.section_by_name(name).map_or(Ok(Cow::default()), |found| found.uncompressed_data());
        Ok(Self {
            build_id: file.build_id()?,
            big_endian: !file.is_little_endian(),
            records: section("__llvm_prf_data")?,
            names: section("__llvm_prf_names")?,
            unused_names: section("__llvm_covnames")?,
            file_tables: section("__llvm_covmap")?,
            functions: section("__llvm_covfun")?,
        })
    }

    pub fn is_instrumented(&self) -> bool {
        !self.records.is_empty() || self.has_mapping()
    }

    pub fn has_mapping(&self) -> bool {
        !self.file_tables.is_empty()
    }

    /// Whether a raw profile lists exactly these functions: the test of a build where there is no build ID.
    pub fn has_functions(&self, names: &[u8], records: &[Record], record_size: usize) -> bool {
        let same = |(own, record): (&[u8], &Record)| {
            let mut own = Cursor { rest: own, big_endian: self.big_endian };
            (own.u64(), own.u64()) == (Ok(record.name), Ok(record.hash))
        };
        *self.names == *names
            && self.records.len().div_ceil(record_size) == records.len()
            && self.records.chunks(record_size).zip(records).all(same)
    }

    pub fn names(&self) -> Result<Names, Flaw> {
        let mut names = Names::default();
        read_names(&self.names, &mut names)?;
        read_names(&self.unused_names, &mut names)?;
        Ok(names)
    }

    /// The source files of each compilation unit, by the reference that its functions hold.
    pub fn file_tables(&self) -> Result<FxHashMap<u64, Vec<PathBuf>>, Flaw> {
        let mut tables = FxHashMap::default();
        let mut cursor = Cursor { rest: &self.file_tables, big_endian: self.big_endian };
        while !cursor.rest.is_empty() {
            let (_, size, _, version) = (cursor.u32()?, u64::from(cursor.u32()?), cursor.u32()?, cursor.u32()?);
            if !MAPPING_VERSIONS.contains(&version) {
                return Err("its version is not one of 4 to 7, which LLVM 11 to 23 write");
            }
            let table = cursor.take(size)?;
            cursor.skip_padding(size);
            tables.insert(reference_to(table), read_file_table(table, version)?);
        }
        Ok(tables)
    }

    /// One record for each name: the first, unless that stands for unused code and a later one does not.
    pub fn functions(&self) -> Result<Vec<FunctionRecord<'_>>, Flaw> {
        let mut functions: Vec<FunctionRecord> = Vec::new();
        let mut by_name = FxHashMap::default();
        let mut cursor = Cursor { rest: &self.functions, big_endian: self.big_endian };
        while !cursor.rest.is_empty() {
            let (name, size, hash, file_table) =
                (cursor.u64()?, u64::from(cursor.u32()?), cursor.u64()?, cursor.u64()?);
            let function = FunctionRecord { name, hash, file_table, mapping: cursor.take(size)? };
            cursor.skip_padding(FUNCTION_HEADER_BYTES + size);
            let index = *by_name.entry(name).or_insert(functions.len());
            match functions.get_mut(index) {
                None => functions.push(function),
                Some(known) if known.hash == 0 && (hash != 0 || function.mapping.len() > known.mapping.len()) => {
                    *known = function;
                }
                Some(_) => {}
            }
        }
        Ok(functions)
    }
}

fn read_file_table(table: &[u8], version: u32) -> Result<Vec<PathBuf>, Flaw> {
    let mut cursor = Cursor::new(table);
    let (count, list) = (cursor.leb128()?, cursor.chunk()?);
    let mut cursor = Cursor::new(&list);
    let mut paths: Vec<PathBuf> = Vec::new();
    for _ in 0..count {
        let length = cursor.leb128()?;
        if length > 4096 {
            return Err("a file's name is too long");
        }
        let path = Path::new(OsStr::from_bytes(cursor.take(length)?));
        // The first entry is the folder that the compiler ran in.
        paths.push(match paths.first() {
            Some(folder) if version >= FIRST_VERSION_WITH_FOLDER && path.is_relative() => tidy(&folder.join(path)),
            _ => path.into(),
        });
    }
    Ok(paths)
}

/// Removes `.` and `..` without asking the file system: the files may be on another machine.
fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => drop(tidy.pop()),
            _ => tidy.push(component),
        }
    }
    tidy
}
