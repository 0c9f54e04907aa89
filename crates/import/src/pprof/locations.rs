//! The frames of a pprof file's locations: by the names that it has, or else from the binaries.

use super::{Error, Inodes, damaged, string, too_deep};
use crate::Source;
use crate::builds::{Builds, Identity};
use crate::tables::{Tables, source_line};
use regex_automata::meta::Regex;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use tallyprof_binary::FileAddress;
use tallyprof_formats::pprof::proto;
use tallyprof_naming::{Namer, Visit};
use tallyprof_profile::{
    Frame, FrameId, Function, MAX_STACK_DEPTH, ModuleId, Note, Profile, Stack, StackId, StackInterner,
};
use tallyprof_sample::{AddressSpace, ImageId, Place, Unwinder};

pub struct Locations {
    tables: Tables,
    interner: StackInterner,
    /// By id, outermost first.
    frames: FxHashMap<u64, Vec<FrameId>>,
    /// By function: it belongs to the profiler or the allocator, so it is left out with all that it calls.
    is_dropped: Vec<bool>,
}

impl Locations {
    pub fn new(message: &proto::Profile, inodes: &Inodes, source: Source) -> Result<Self, Error> {
        let mappings: FxHashMap<u64, &proto::Mapping> = message.mappings.iter().map(|it| (it.id, it)).collect();
        let (profile, mut frames) = name_from_binaries(message, &mappings, inodes, source)?;
        let (mut tables, mut interner) = (Tables::after(profile), StackInterner::default());
        let functions: FxHashMap<u64, &proto::Function> = message.functions.iter().map(|it| (it.id, it)).collect();
        for location in &message.locations {
            if frames.contains_key(&location.id) {
                continue;
            }
            let module =
                mappings.get(&location.mapping).map(|it| module(&mut tables, message, it)).transpose()?.flatten();
            let mut own = Vec::new();
            for (depth, line) in location.lines.iter().rev().enumerate() {
                let function = functions.get(&line.function).ok_or_else(|| damaged("a function is missing"))?;
                own.push(frame(&mut tables, message, function, line.line, module, depth > 0)?);
            }
            if own.is_empty() {
                own.push(Frame { function: tables.unnamed_code(module), ..Frame::default() });
            }
            frames.insert(location.id, own.into_iter().map(|it| interner.frame(&mut tables.profile, it)).collect());
        }
        let (dropped, kept) = (pattern(message, message.drop_frames)?, pattern(message, message.keep_frames)?);
        let is_dropped = |function: &Function| {
            let matches = |pattern: &Regex| pattern.is_match(without_parameters(&function.name));
            dropped.as_ref().is_some_and(matches) && !kept.as_ref().is_some_and(matches)
        };
        let is_dropped = tables.profile.functions.iter().map(is_dropped).collect();
        Ok(Self { tables, interner, frames, is_dropped })
    }

    /// `locations` are innermost first.
    pub fn stack(&mut self, locations: &[u64]) -> Result<StackId, Error> {
        let profile = &mut self.tables.profile;
        let (mut stack, mut depth, mut has_kept_frame) = (None, 0, false);
        'frames: for id in locations.iter().rev() {
            for &frame in self.frames.get(id).ok_or_else(|| damaged("a location is missing"))? {
                let is_dropped = self.is_dropped[profile[frame].function.index()];
                if is_dropped && has_kept_frame {
                    break 'frames;
                }
                (has_kept_frame, depth) = (has_kept_frame || !is_dropped, depth + 1);
                if depth > MAX_STACK_DEPTH {
                    return Err(too_deep());
                }
                stack = Some(self.interner.stack(profile, Stack { caller: stack, frame }));
            }
        }
        Ok(stack.unwrap_or_else(|| {
            let function = self.tables.unnamed_code(None);
            self.interner.push(&mut self.tables.profile, None, Frame { function, ..Frame::default() })
        }))
    }

    pub fn finish(self) -> Profile {
        self.tables.profile
    }
}

type Named = (Profile, FxHashMap<u64, Vec<FrameId>>);

/// For the locations that are only an address.
fn name_from_binaries(
    message: &proto::Profile,
    mappings: &FxHashMap<u64, &proto::Mapping>,
    inodes: &Inodes,
    source: Source,
) -> Result<Named, Error> {
    let (mut builds, mut unwinder) = (Builds::new(source)?, Unwinder::new(Arc::default()));
    let (mut spaces, mut doubts) = (FxHashMap::<u64, AddressSpace>::default(), Vec::new());
    let (mut ids, mut visits) = (Vec::new(), Vec::new());
    let is_fixed = builds.first_named().is_some_and(|binary| !binary.features().is_position_independent);
    for location in message.locations.iter().filter(|location| location.lines.is_empty()) {
        let place = match mappings.get(&location.mapping).filter(|mapping| mapping.filename != 0) {
            Some(mapping) => {
                if !spaces.contains_key(&mapping.id) {
                    let (path, id) = (string(message, mapping.filename)?, string(message, mapping.build_id)?);
                    let build_id = (!id.is_empty()).then(|| id.into());
                    let number = builds.number(Identity {
                        path: (*path).into(),
                        build_id,
                        inode: inodes.get(&mapping.id).copied(),
                    });
                    let (build, range) = (&builds.all[number as usize], mapping.memory_start..mapping.memory_limit);
                    unwinder.map_code(
                        spaces.entry(mapping.id).or_default(),
                        range,
                        mapping.file_offset,
                        build.binary.clone(),
                    );
                    doubts.extend(build.doubt.clone());
                }
                let frame = spaces[&mapping.id].frame_at(location.address).filter(|frame| frame.module.is_some());
                frame.map(|frame| unwinder.place(ImageId::default(), frame))
            }
            // A program at a fixed address needs no mapping.
            None => builds.first_named().and_then(|binary| {
                let address = FileAddress(location.address);
                binary
                    .bytes_at(address, 1)
                    .filter(|_| is_fixed)
                    .map(|_| Place::File { binary: binary.clone(), address })
            }),
        };
        ids.extend(place.is_some().then_some(location.id));
        visits.extend(place.map(|place| Visit { place, share: 0.0 }));
    }
    let (mut profile, frames) = Namer::name_visits(&visits, 0);
    profile.notes.splice(..0, Note::combine(doubts));
    Ok((profile, ids.into_iter().zip(frames).collect()))
}

fn module(tables: &mut Tables, message: &proto::Profile, mapping: &proto::Mapping) -> Result<Option<ModuleId>, Error> {
    let (path, build_id) = (string(message, mapping.filename)?, string(message, mapping.build_id)?);
    let module = (!path.is_empty()).then(|| tables.module(&*path));
    if let Some(module) = module.filter(|_| !build_id.is_empty()) {
        tables.profile[module].build_id.get_or_insert_with(|| build_id.into());
    }
    Ok(module)
}

fn frame(
    tables: &mut Tables,
    message: &proto::Profile,
    function: &proto::Function,
    line: i64,
    module: Option<ModuleId>,
    inlined: bool,
) -> Result<Frame, Error> {
    let (name, symbol) = (string(message, function.name)?, string(message, function.system_name)?);
    let path = string(message, function.filename)?;
    let file = (!path.is_empty()).then(|| tables.file(&path));
    let name = [&name, &symbol].into_iter().find(|name| !name.is_empty()).map_or("[unknown]", |name| name);
    let id = tables.function(Function {
        name: tallyprof_binary::demangle(name).into(),
        symbol: (!symbol.is_empty()).then(|| symbol.to_string()),
        module,
        inlined,
        ..Function::default()
    });
    // Before Go 1.20 no function says where it starts, so its first line with a sample stands for that.
    let (source, stated) = (source_line(file, line), source_line(file, function.start_line));
    let definition = &mut tables.profile[id].source;
    let is_earlier =
        |new: &_| definition.is_none_or(|old| source_line(Some(old.file), line) == Some(*new) && *new < old);
    *definition = stated.or(source).filter(is_earlier).or(*definition);
    Ok(Frame { function: id, address: None, source })
}

fn pattern(message: &proto::Profile, index: i64) -> Result<Option<Regex>, Error> {
    let text = string(message, index)?;
    // Names are matched as bytes, which spares the tables of Unicode.
    let syntax = regex_automata::util::syntax::Config::new().unicode(false).utf8(false);
    let compile = || Regex::builder().syntax(syntax).build(&format!("^(?:{text})$")).ok();
    (!text.is_empty())
        .then(|| compile().ok_or_else(|| damaged("its pattern of frames to drop is malformed")))
        .transpose()
}

fn without_parameters(name: &str) -> &str {
    let is_parameters = |&(at, _): &(usize, &str)| {
        !name[at..].starts_with("(anonymous namespace)") && !name[..at].ends_with("operator")
    };
    name.match_indices('(').find(is_parameters).map_or(name, |(at, _)| &name[..at])
}
