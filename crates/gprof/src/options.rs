//! GNU gprof's command line, which follows `getopt_long`: its optional values must be attached, which clap cannot say.

use crate::Error;
use crate::symspec::{SymbolFilter, Symspec};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use tallyprof_formats::gmon::Dialect;

/// A part of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listing {
    FileInfo,
    Sum,
    Flat,
    Graph,
    Counts,
    Source,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Demangling {
    None,
    #[default]
    CppAndRust,
    D,
}

#[derive(Debug, Default)]
pub struct Options {
    pub help: bool,
    pub version: bool,
    /// The executable, then the profiles.
    pub files: Vec<PathBuf>,
    pub symbol_file: Option<PathBuf>,
    pub dialect: Dialect,
    pub(crate) wanted: BTreeSet<Listing>,
    /// Asked for or declined, and so no longer printed by default.
    pub(crate) mentioned: BTreeSet<Listing>,
    pub(crate) flat: SymbolFilter,
    pub(crate) graph: SymbolFilter,
    pub(crate) counts: SymbolFilter,
    pub(crate) source: SymbolFilter,
    pub(crate) time: SymbolFilter,
    pub(crate) deleted_arcs: Vec<[Symspec; 2]>,
    pub(crate) source_folders: Vec<PathBuf>,

    pub(crate) brief: bool,
    pub(crate) bsd: bool,
    pub(crate) by_line: bool,
    pub(crate) no_static: bool,
    pub(crate) only_functions: bool,
    pub(crate) static_arcs: bool,
    pub(crate) unused: bool,
    pub(crate) demangling: Demangling,
    pub(crate) full_paths: bool,
    pub(crate) inline_file_names: bool,
    pub(crate) all_lines: bool,
    pub(crate) separate_files: bool,
    pub(crate) min_count: u64,
    pub(crate) top_lines: u64,
    pub(crate) width: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Never,
    Attached,
    Required,
}

/// The letter, which is a digit where the flag has only a long name; the long name, if any; and the value.
const FLAGS: &[(char, &str, Value)] = &[
    ('a', "no-static", Value::Never),
    ('A', "annotated-source", Value::Attached),
    ('b', "brief", Value::Never),
    ('B', "", Value::Never),
    ('c', "static-call-graph", Value::Never),
    ('C', "exec-counts", Value::Attached),
    ('d', "debug", Value::Attached),
    ('D', "ignore-non-functions", Value::Never),
    ('e', "", Value::Required),
    ('E', "", Value::Required),
    ('f', "", Value::Required),
    ('F', "", Value::Required),
    ('h', "help", Value::Never),
    ('i', "file-info", Value::Never),
    ('I', "directory-path", Value::Required),
    ('J', "no-annotated-source", Value::Attached),
    ('k', "", Value::Required),
    ('l', "line", Value::Never),
    ('L', "print-path", Value::Never),
    ('m', "min-count", Value::Required),
    ('n', "time", Value::Required),
    ('N', "no-time", Value::Required),
    ('O', "file-format", Value::Required),
    ('p', "flat-profile", Value::Attached),
    ('P', "no-flat-profile", Value::Attached),
    ('q', "graph", Value::Attached),
    ('Q', "no-graph", Value::Attached),
    ('r', "function-ordering", Value::Never),
    ('R', "file-ordering", Value::Required),
    ('s', "sum", Value::Never),
    ('S', "external-symbol-table", Value::Required),
    ('t', "table-length", Value::Required),
    ('T', "traditional", Value::Never),
    ('v', "version", Value::Never),
    ('w', "width", Value::Required),
    ('x', "all-lines", Value::Never),
    ('y', "separate-files", Value::Never),
    ('z', "display-unused-functions", Value::Never),
    ('Z', "no-exec-counts", Value::Attached),
    ('0', "demangle", Value::Attached),
    ('1', "no-demangle", Value::Never),
    ('2', "inline-file-names", Value::Never),
];

/// Enough for any real use, and an end to files that name each other.
const MAX_ARGUMENT_FILES: usize = 200;
const MAX_WIDTH: u64 = 1 << 16;

impl Options {
    pub fn parse(arguments: Vec<OsString>) -> Result<Self, Error> {
        let mut options = Self { min_count: 1, top_lines: 10, width: 80, ..Self::default() };
        let mut words = expand_argument_files(arguments)?.into_iter();
        while let Some(word) = words.next() {
            match word.as_bytes() {
                b"--" => options.files.extend(words.by_ref().map(PathBuf::from)),
                [b'-', b'-', long @ ..] => options.long_flag(long, &mut words)?,
                [b'-', letters @ ..] if !letters.is_empty() => options.short_flags(letters, &mut words)?,
                _ => options.files.push(word.into()),
            }
        }
        if let Some(folders) = std::env::var_os("GPROF_PATH") {
            options.source_folders.extend(std::env::split_paths(&folders));
        }
        Ok(options)
    }

    pub fn wants(&self, listing: Listing) -> bool {
        self.wanted.contains(&listing)
    }

    fn long_flag(&mut self, text: &[u8], rest: &mut impl Iterator<Item = OsString>) -> Result<(), Error> {
        let mut parts = text.splitn(2, |&byte| byte == b'=');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
        let attached = parts.next().map(|value| OsStr::from_bytes(value).to_owned());
        let mut found: Vec<_> = FLAGS.iter().filter(|flag| !name.is_empty() && flag.1.starts_with(&*name)).collect();
        if found.iter().any(|flag| flag.1 == name) {
            found.retain(|flag| flag.1 == name);
        }
        match found[..] {
            [] => Err(Error::Usage(format!("there is no option --{name}"))),
            [(_, name, Value::Never)] if attached.is_some() => Err(Error::Usage(format!("--{name} takes no value"))),
            [&(letter, name, kind)] => self.flag(letter, &format!("--{name}"), kind, attached, rest),
            _ => {
                let names: Vec<_> = found.iter().map(|flag| flag.1).collect();
                Err(Error::Usage(format!("--{name} could be --{}", names.join(" or --"))))
            }
        }
    }

    fn short_flags(&mut self, mut letters: &[u8], rest: &mut impl Iterator<Item = OsString>) -> Result<(), Error> {
        while let Some((&letter, tail)) = letters.split_first() {
            let name = format!("-{}", letter.escape_ascii());
            let found = FLAGS.iter().find(|flag| letter.is_ascii_alphabetic() && flag.0 == char::from(letter));
            let &(letter, _, kind) = found.ok_or_else(|| Error::Usage(format!("there is no option {name}")))?;
            if kind != Value::Never {
                let attached = (!tail.is_empty()).then(|| OsStr::from_bytes(tail).to_owned());
                return self.flag(letter, &name, kind, attached, rest);
            }
            self.flag(letter, &name, kind, None, rest)?;
            letters = tail;
        }
        Ok(())
    }

    fn flag(
        &mut self,
        letter: char,
        name: &str,
        kind: Value,
        mut value: Option<OsString>,
        rest: &mut impl Iterator<Item = OsString>,
    ) -> Result<(), Error> {
        if kind == Value::Required && value.is_none() {
            value = Some(rest.next().ok_or_else(|| Error::Usage(format!("{name} needs a value")))?);
        }
        let text = value.as_deref().unwrap_or_default().to_string_lossy();
        let spec = value.as_ref().map(|_| Symspec::parse(&text));
        let number = || text.parse::<u64>().map_err(|_| Error::Usage(format!("{name} needs a number, not `{text}`")));
        match letter {
            'A' | 'J' => self.select(Listing::Source, letter == 'A', spec),
            'C' | 'Z' => self.select(Listing::Counts, letter == 'C', spec),
            'p' | 'P' => self.select(Listing::Flat, letter == 'p', spec),
            'q' | 'Q' | 'B' => self.select(Listing::Graph, letter != 'Q', spec),
            'i' => self.select(Listing::FileInfo, true, None),
            'r' | 'R' => return Err(Error::Refused(name.into(), "`tallyprof order` writes link orders")),
            's' => {
                self.select(Listing::Sum, true, None);
                self.by_line = true;
            }
            'e' | 'E' | 'N' => {
                self.graph.excluded.extend(spec.clone().filter(|_| letter != 'N'));
                self.time.excluded.extend(spec.filter(|_| letter != 'e'));
            }
            'f' | 'F' | 'n' => {
                self.graph.included.extend(spec.clone().filter(|_| letter != 'n'));
                self.time.included.extend(spec.filter(|_| letter != 'f'));
            }
            'k' => {
                let (from, to) = text.split_once('/').ok_or_else(|| Error::Usage("-k needs FROM/TO".into()))?;
                self.deleted_arcs.push([from, to].map(Symspec::parse));
            }
            'a' => self.no_static = true,
            'b' => self.brief = true,
            'c' => self.static_arcs = true,
            'D' => self.only_functions = true,
            'h' => self.help = true,
            'I' => self.source_folders.extend(value.iter().flat_map(std::env::split_paths)),
            'l' => self.by_line = true,
            'L' => self.full_paths = true,
            'm' => self.min_count = number()?,
            'O' => self.dialect = dialect_named(&text)?,
            'S' => self.symbol_file = value.map(PathBuf::from),
            't' => self.top_lines = number()?,
            'T' => self.bsd = true,
            'v' => self.version = true,
            'w' => self.width = number()?.clamp(1, MAX_WIDTH) as usize,
            'x' => self.all_lines = true,
            'y' => self.separate_files = true,
            'z' => self.unused = true,
            '0' => self.demangling = demangling_named(&text)?,
            '1' => self.demangling = Demangling::None,
            '2' => self.inline_file_names = true,
            _ => return Err(Error::Refused("-d (--debug)".into(), "it traces GNU gprof's own code, so leave it out")),
        }
        Ok(())
    }

    /// A declining flag with a symspec still asks for its listing, without those symbols.
    fn select(&mut self, listing: Listing, include: bool, spec: Option<Symspec>) {
        self.mentioned.insert(listing);
        if include || spec.is_some() {
            self.wanted.insert(listing);
        } else {
            self.wanted.remove(&listing);
        }
        let selection = match listing {
            Listing::Flat => &mut self.flat,
            Listing::Graph => &mut self.graph,
            Listing::Counts => &mut self.counts,
            Listing::Source => &mut self.source,
            _ => return,
        };
        if include { &mut selection.included } else { &mut selection.excluded }.extend(spec);
    }
}

fn demangling_named(name: &str) -> Result<Demangling, Error> {
    match name {
        "" | "auto" | "gnu-v3" | "rust" => Ok(Demangling::CppAndRust),
        "dlang" => Ok(Demangling::D),
        "none" => Ok(Demangling::None),
        _ => Err(Error::Refused(format!("--demangle={name}"), "use auto, gnu-v3, rust, dlang or none")),
    }
}

fn dialect_named(name: &str) -> Result<Dialect, Error> {
    match name {
        "auto" => Ok(Dialect::Any),
        "magic" => Ok(Dialect::Gnu),
        "bsd" | "4.4bsd" => Ok(Dialect::Bsd),
        _ => Err(Error::Refused(format!("-O {name}"), "use auto, magic, bsd or 4.4bsd")),
    }
}

/// Replaces each `@FILE` with the words in that file. One that cannot be read stays as it is.
fn expand_argument_files(mut arguments: Vec<OsString>) -> Result<Vec<OsString>, Error> {
    let (mut index, mut expanded) = (0, 0);
    while let Some(word) = arguments.get(index) {
        let path = word.as_bytes().strip_prefix(b"@").map(OsStr::from_bytes);
        let Some(bytes) = path.and_then(|path| crate::read_file(path.as_ref()).ok()) else {
            index += 1;
            continue;
        };
        expanded += 1;
        if expanded > MAX_ARGUMENT_FILES {
            return Err(Error::Usage(format!("{} leads to too many files of arguments", word.display())));
        }
        arguments.splice(index..=index, split_words(&tallyprof_profile::decode_text(&bytes)));
    }
    Ok(arguments)
}

fn split_words(text: &str) -> Vec<OsString> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.get_or_insert_default().extend(characters.next()),
            _ if quote == Some(character) => quote = None,
            '"' | '\'' if quote.is_none() => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            _ if quote.is_none() && character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.into_iter().chain(word).map(OsString::from).collect()
}
