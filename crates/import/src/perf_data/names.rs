//! Turns the places of a recording's stacks into functions and lines.

use super::kernel::Symbols;
use super::stacks::{Node, Place};
use super::tasks::Tasks;
use crate::builds::Build;
use crate::tables::Tables;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use tallyprof_naming::{Namer, Visit};
use tallyprof_profile::{Frame, FrameId, Function, FunctionId, Module, Note, Profile, Stack, StackId, StackInterner};
use tallyprof_sample::ImageId;

/// `shares` has the weight of each node. Gives a profile without runs and metrics, and the stack of each node.
pub fn name(nodes: Vec<Node>, shares: &[f64], samples: u64, mut tasks: Tasks) -> (Profile, Vec<StackId>) {
    let (mut places, mut numbers) = (Vec::<(Place, f64)>::new(), FxHashMap::default());
    for (node, share) in nodes.iter().zip(shares) {
        let number = *numbers.entry(node.place).or_insert(places.len());
        places.extend((number == places.len()).then_some((node.place, 0.0)));
        places[number].1 += share;
    }
    let visits: Vec<Option<Visit>> = places.iter().map(|&(place, share)| visit(place, share, &tasks)).collect();
    let doubts = doubts(&places, &visits, &tasks.builds.all);
    let (profile, named) = Namer::name_visits(&Vec::from_iter(visits.iter().flatten().cloned()), samples);

    let (mut tables, mut interner, mut named) = (Tables::after(profile), StackInterner::default(), named.into_iter());
    let kernel_symbols = tasks.kernel.symbols();
    let mut frames: Vec<Vec<FrameId>> = Vec::with_capacity(places.len());
    for ((place, _), visit) in places.iter().zip(&visits) {
        let function = match *place {
            _ if visit.is_some() => {
                frames.extend(named.next());
                continue;
            }
            Place::Kernel { address } => kernel_function(&mut tables, kernel_symbols.as_ref(), address),
            Place::Missing { build } => {
                let module = tables.module(&tasks.builds.all[build as usize].path);
                tables.unnamed_code(Some(module))
            }
            _ => tables.unnamed_code(None),
        };
        frames.push(vec![interner.frame(&mut tables.profile, Frame { function, ..Frame::default() })]);
    }

    // A PLT stub has no frame, which leaves its time to its caller if it has one.
    let mut stacks: Vec<Option<StackId>> = Vec::with_capacity(nodes.len());
    for node in &nodes {
        let push = |caller, &frame| Some(interner.stack(&mut tables.profile, Stack { caller, frame }));
        stacks.push(frames[numbers[&node.place]].iter().fold(node.caller.and_then(|it| stacks[it as usize]), push));
    }
    let mut lone_stub = || {
        let function = tables.function(Function { name: "[plt]".into(), ..Function::default() });
        interner.push(&mut tables.profile, None, Frame { function, ..Frame::default() })
    };
    let stacks = stacks.into_iter().map(|stack| stack.unwrap_or_else(&mut lone_stub)).collect();

    let mut profile = tables.profile;
    let has_kernel_frames = places.iter().any(|(place, _)| matches!(place, Place::Kernel { .. }));
    profile.notes.splice(..0, doubts);
    profile.notes.extend((has_kernel_frames && kernel_symbols.is_none()).then_some(Note::KernelUnnamed));
    (profile.processes, profile.threads) = (tasks.processes, tasks.threads);
    (profile, stacks)
}

fn visit(place: Place, share: f64, tasks: &Tasks) -> Option<Visit> {
    let place = match place {
        Place::File(frame) => tasks.unwinder.place(ImageId::default(), frame),
        Place::Generated { pid, address } => {
            tallyprof_sample::Place::Anonymous { image: ImageId(pid.cast_unsigned()), address }
        }
        _ => return None,
    };
    Some(Visit { place, share })
}

/// Only of the builds that some stack passes through.
fn doubts(places: &[(Place, f64)], visits: &[Option<Visit>], builds: &[Build]) -> Vec<Note> {
    let binaries: FxHashSet<_> = visits.iter().flatten().filter_map(Visit::binary).map(Arc::as_ptr).collect();
    let missing: FxHashSet<Place> =
        places.iter().map(|&(place, _)| place).filter(|place| matches!(place, Place::Missing { .. })).collect();
    let is_used = |(build, number): &(&Build, u32)| {
        missing.contains(&Place::Missing { build: *number })
            || build.binary.as_ref().is_some_and(|binary| binaries.contains(&Arc::as_ptr(binary)))
    };
    Note::combine(builds.iter().zip(0..).filter(is_used).filter_map(|(build, _)| build.doubt.clone()))
}

fn kernel_function(tables: &mut Tables, symbols: Option<&Symbols>, address: u64) -> FunctionId {
    let module = tables.module(Module::KERNEL);
    let name = symbols.and_then(|symbols| symbols.at(address)).unwrap_or("[kernel]");
    tables.function(Function { name: name.into(), module: Some(module), ..Function::default() })
}
