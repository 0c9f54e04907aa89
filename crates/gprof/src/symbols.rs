//! The symbols that GNU gprof would see, which are not all the functions there are.

use crate::{Error, Options, read_file};
use object::{Object, ObjectSection, ObjectSymbol, SymbolFlags, SymbolKind, elf};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use tallyprof_binary::{Binary, DebugInfo, FileAddress};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Location {
    pub file: usize,
    pub line: u32,
}

/// A function, or with `-l` a run of instructions from one line.
#[derive(Clone, Debug)]
pub struct Symbol {
    pub address: u64,
    /// Mangled.
    pub name: Rc<str>,
    pub source: Option<Location>,
    pub is_static: bool,
    /// Whether a function starts here.
    pub is_entry: bool,
    /// Whether it was made for `-l`, within a symbol of the file.
    pub is_line: bool,
}

#[derive(Default)]
pub struct SymbolTable {
    /// In order of address, each reaching to the next; then those of other modules, which have no place here.
    pub symbols: Vec<Symbol>,
    placed: usize,
    /// Whether to go wrong where GNU gprof does.
    pub quirks: bool,
    /// Where the last symbol ends.
    pub end: u64,
    /// In the order first met.
    pub files: Vec<String>,
    file_numbers: FxHashMap<String, usize>,
}

impl SymbolTable {
    /// With `quirks`, leaves out the functions that GNU gprof overlooks.
    pub fn of_binary(binary: &Binary, options: &Options, quirks: bool) -> Result<Self, Error> {
        let no_symbols = || Error::NoSymbols(binary.path().into());
        let parse = |binary| object::File::parse(Binary::data(binary)).ok();
        let has_symbols = |elf: &object::File| elf.symbols().next().is_some();
        let elf = parse(binary).filter(has_symbols).or_else(|| parse(binary.debug_file()?)).ok_or_else(no_symbols)?;
        let mut table = Self { quirks, ..Self::default() };
        let names = elf.section_by_name(".strtab").and_then(|section| section.data().ok()).unwrap_or_default();
        for symbol in elf.symbols() {
            let (Some(is_static), Ok(name)) = (staticness(&elf, &symbol), symbol.name_bytes()) else { continue };
            let is_entry = symbol.kind() == SymbolKind::Text;
            let overlooked = || if quirks { is_overlooked(name, names) } else { !is_entry };
            if is_static && (options.no_static || (options.only_functions && !is_entry) || overlooked()) {
                continue;
            }
            // The lowest bit of an ARM function's address says which instruction set it uses.
            let thumb_bit = u64::from(is_entry && elf.architecture() == object::Architecture::Arm);
            let address = symbol.address() & !thumb_bit;
            let source = binary.debug_info().and_then(|info| table.source(info, address));
            table.symbols.push(Symbol {
                address,
                name: String::from_utf8_lossy(name).into(),
                source,
                is_static,
                is_entry,
                is_line: false,
            });
        }
        table.end = elf.section_by_name(".text").map_or(0, |text| text.address().saturating_add(text.size()));
        table.settle();
        if table.symbols.is_empty() {
            return Err(no_symbols());
        }
        Ok(table)
    }

    /// Reads what `nm` prints, or `/proc/kallsyms`.
    pub fn of_listing(path: &Path, quirks: bool) -> Result<Self, Error> {
        let mut table = Self { quirks, ..Self::default() };
        for line in tallyprof_profile::decode_text(&read_file(path)?).lines() {
            if let [address, "t" | "T", name, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
                && let Ok(address) = u64::from_str_radix(address, 16)
            {
                table.symbols.push(Symbol {
                    address,
                    name: name.into(),
                    source: None,
                    is_static: false,
                    is_entry: true,
                    is_line: false,
                });
            }
        }
        table.settle();
        if table.symbols.is_empty() { Err(Error::NoSymbols(path.into())) } else { Ok(table) }
    }

    /// Sorts, and keeps for each address the name that looks the most public.
    pub fn settle(&mut self) {
        let underscores = |name: &str| name.bytes().take(2).take_while(|&byte| byte == b'_').count();
        self.symbols
            .sort_by_key(|symbol| (symbol.address, symbol.is_static, !symbol.is_entry, underscores(&symbol.name)));
        self.symbols.dedup_by_key(|symbol| symbol.address);
        self.placed = self.symbols.len();
    }

    pub fn source(&mut self, info: &DebugInfo, address: u64) -> Option<Location> {
        let position = info.position_at(FileAddress(address))?;
        let path = if self.quirks { info.path_in_binutils(address)? } else { info.path(position.file).to_path_buf() };
        Some(Location { file: self.file(&path.to_string_lossy()), line: position.line })
    }

    pub fn file(&mut self, path: &str) -> usize {
        self.file_numbers.get(path).copied().unwrap_or_else(|| {
            self.file_numbers.insert(path.into(), self.files.len());
            self.files.push(path.into());
            self.files.len() - 1
        })
    }

    pub fn base_name(&self, file: usize) -> &str {
        self.files[file].rsplit('/').next().unwrap_or_default()
    }

    pub fn span(&self, symbol: usize) -> Range<u64> {
        match self.symbols[..self.placed].get(symbol..) {
            Some([this, next, ..]) => this.address..next.address,
            Some([last]) => last.address..self.end.max(last.address),
            _ => 0..0,
        }
    }

    pub fn find(&self, address: u64) -> Option<usize> {
        let symbol = self.symbols[..self.placed].partition_point(|symbol| symbol.address <= address).checked_sub(1)?;
        self.span(symbol).contains(&address).then_some(symbol)
    }

    /// The start of the function that a symbol lies in.
    pub fn entry_of(&self, symbol: usize) -> Option<usize> {
        self.symbols[..=symbol].iter().rposition(|symbol| symbol.is_entry)
    }
}

/// `None` for a symbol that cannot stand for code. Weak ones can, wherever they are, unless they are typed as data.
fn staticness(file: &object::File, symbol: &object::Symbol) -> Option<bool> {
    let SymbolFlags::Elf { st_info, .. } = symbol.flags() else { return None };
    let section = file.section_by_index(symbol.section_index()?).ok()?;
    let is_code = section.kind() == object::SectionKind::Text;
    match st_info.st_type() {
        elf::STT_GNU_IFUNC | elf::STT_SECTION | elf::STT_FILE => None,
        kind if symbol.is_weak() => (kind != elf::STT_OBJECT && kind != elf::STT_TLS).then_some(false),
        _ => is_code.then_some(symbol.is_local()),
    }
}

/// Whether GNU gprof passes over this local symbol, which lies within the string table `names`.
///
/// It takes `f.1`, `f.clone.1` and `f.constprop.1`, but no other name with a dot, so `f.part.0` and `f.cold` count as
/// the function before them. Observed in 2.40: such a name is only taken if the next one in the string table would be.
fn is_overlooked(name: &[u8], names: &[u8]) -> bool {
    if name.is_empty() || name.starts_with(b"__gnu_compiled") || name.starts_with(b"___gnu_compiled") {
        return true;
    }
    let offset = name.as_ptr().addr().wrapping_sub(names.as_ptr().addr());
    for name in names.get(offset..).unwrap_or(name).split(|&byte| byte == 0) {
        let suffixes: Vec<&[u8]> = name.split(|&byte| byte == b'.').skip(1).collect();
        let is_number = |part: &[u8]| !part.is_empty() && part.iter().all(u8::is_ascii_digit);
        let is_known = |(index, &part): (usize, &&[u8])| {
            let numbered = suffixes.get(index + 1).is_some_and(|next| is_number(next));
            is_number(part) || (numbered && matches!(part, b"clone" | b"constprop"))
        };
        if name.contains(&b'$') || !suffixes.iter().enumerate().all(is_known) {
            return true;
        }
        if suffixes.is_empty() {
            break;
        }
    }
    false
}
