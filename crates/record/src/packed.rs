//! A process's tally while it waits to be named. A build or a script has thousands of them.

use crate::tally::{Code, ModuleTally, Tally};
use std::collections::BTreeMap;
use std::sync::Arc;
use tallyprof_binary::{Binary, FileAddress};
use tallyprof_rewrite::{FlowPoint, Shadow};

/// A [`Code`], with its binary's place in a list.
type PackedCode = (usize, u64);
/// Each counter's distance from the one before, with its count; the targets of each site; and those of the slots.
type PackedModule = (Vec<(u32, u64)>, Vec<(u32, Vec<(Option<PackedCode>, u64)>)>, Vec<(u64, PackedCode)>);

#[derive(Clone, Default)]
pub struct PackedTally {
    modules: Vec<(Arc<Shadow>, BTreeMap<FlowPoint, i64>)>,
    /// See [`Tally::binaries`].
    pub binaries: Vec<Arc<Binary>>,
    /// Those that its calls lead to.
    callees: Vec<Arc<Binary>>,
    pub lost_arcs: u64,
    /// A [`PackedModule`] for each module, in MessagePack and compressed.
    bytes: Box<[u8]>,
}

/// Equal for tallies that give the same counts.
#[derive(PartialEq, Eq, Hash)]
pub struct Likeness<'a> {
    modules: Vec<(*const Shadow, &'a BTreeMap<FlowPoint, i64>)>,
    binaries: [Vec<*const Binary>; 2],
    bytes: &'a [u8],
}

impl PackedTally {
    pub fn of(tally: Tally) -> Self {
        let mut packed = Self { binaries: tally.binaries, lost_arcs: tally.lost_arcs, ..Self::default() };
        let modules: Vec<PackedModule> = tally.modules.into_iter().map(|module| packed.add(module)).collect();
        let plain = rmp_serde::to_vec(&modules).expect("numbers can be written to memory");
        packed.bytes = zstd::bulk::compress(&plain, 1).expect("any bytes can be compressed").into();
        packed
    }

    fn add(
        &mut self,
        ModuleTally { shadow, mut counters, departures, indirect, bindings }: ModuleTally,
    ) -> PackedModule {
        self.modules.push((shadow, departures));
        let mut before = 0;
        for (counter, _) in &mut counters {
            *counter -= std::mem::replace(&mut before, *counter);
        }
        let (mut sites, mut slots) = (Vec::new(), Vec::new());
        for (site, targets) in BTreeMap::from_iter(indirect) {
            let pack = |(code, calls): (Option<Code>, u64)| (code.map(|code| self.pack_code(code)), calls);
            sites.push((site, targets.into_iter().map(pack).collect()));
        }
        slots.extend(BTreeMap::from_iter(bindings).into_iter().map(|(slot, code)| (slot, self.pack_code(code))));
        (counters, sites, slots)
    }

    fn pack_code(&mut self, (binary, address): Code) -> PackedCode {
        let place = self.callees.iter().position(|known| Arc::ptr_eq(known, &binary)).unwrap_or_else(|| {
            self.callees.push(binary);
            self.callees.len() - 1
        });
        (place, address.0)
    }

    pub fn unpack(&self) -> Tally {
        if self.modules.is_empty() {
            return Tally::default();
        }
        let plain = zstd::decode_all(&*self.bytes).expect("we compressed these bytes");
        let modules: Vec<PackedModule> = rmp_serde::from_slice(&plain).expect("we wrote these bytes");
        let code = |(binary, address): PackedCode| (self.callees[binary].clone(), FileAddress(address));
        let unpack = |((mut counters, sites, slots), (shadow, departures)): (PackedModule, (_, _))| {
            for index in 1..counters.len() {
                counters[index].0 += counters[index - 1].0;
            }
            let targets = |packed: Vec<(Option<_>, _)>| packed.into_iter().map(|(to, calls)| (to.map(code), calls));
            let indirect = sites.into_iter().map(|(site, packed)| (site, targets(packed).collect())).collect();
            let bindings = slots.into_iter().map(|(slot, to)| (slot, code(to))).collect();
            ModuleTally { shadow, counters, departures, indirect, bindings }
        };
        Tally::of(modules.into_iter().zip(self.modules.clone()).map(unpack).collect(), self.binaries.clone())
    }

    pub fn likeness(&self) -> Likeness<'_> {
        let modules = self.modules.iter().map(|(shadow, departures)| (Arc::as_ptr(shadow), departures)).collect();
        let binaries = [&self.binaries, &self.callees].map(|list| list.iter().map(Arc::as_ptr).collect());
        Likeness { modules, binaries, bytes: &self.bytes }
    }
}
