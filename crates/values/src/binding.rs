//! Finds each probe in the modules: before the program starts as far as they are known, and then as they are loaded.

use crate::language::syntax::Location;
use crate::language::{Bound, BoundSpot, Mistake, Module, Spec};
use rustc_hash::FxHashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use tallyprof_binary::{Binary, Catalog};
use tallyprof_record::extension::Program;

/// A program that uses none of these runs only the code that it starts with.
const BRINGS_CODE: [&str; 7] = ["dlopen", "dlmopen", "execv", "execl", "fexecve", "posix_spawn", "popen"];

struct Wanted {
    spec: Spec,
    /// It is not among the user's own code, so the functions that the system's libraries export count too.
    looks_everywhere: bool,
    /// Why it was not found before the start.
    absence: Option<Mistake>,
    notes: Vec<String>,
    /// Each with the module's name.
    mistakes: Vec<(String, Mistake)>,
}

pub struct Bindings {
    wanted: Vec<Wanted>,
    /// What was found before the start, by the address of the module's `Binary`, which the catalog keeps, and probe.
    ready: FxHashMap<(usize, usize), Bound>,
    /// By id: module, probe and address.
    spots: Vec<(Arc<Binary>, usize, u64)>,
}

fn file_name(binary: &Binary) -> String {
    binary.path().file_name().unwrap_or_default().to_string_lossy().into()
}

impl Wanted {
    fn may_be_in(&self, binary: &Binary, selected: bool) -> bool {
        let name = file_name(binary);
        match (&self.spec.module, &self.spec.location) {
            (Some(module), _) => name.strip_prefix(module).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')),
            _ if selected => true,
            // The dynamic linker and the vdso have namesakes of the C library's functions.
            _ if !self.looks_everywhere || name.starts_with("ld-linux") || !binary.path().is_absolute() => false,
            (_, Location::Function { name, .. }) => binary.symbols().named(name).any(|it| !it.is_local && !it.is_plt),
            (_, Location::Line { .. }) => false,
        }
    }
}

impl Bindings {
    pub fn new(specs: &[Spec]) -> Self {
        let wanted = |spec: &Spec| Wanted {
            spec: spec.clone(),
            looks_everywhere: false,
            absence: None,
            notes: Vec::new(),
            mistakes: Vec::new(),
        };
        Self { wanted: specs.iter().map(wanted).collect(), ready: FxHashMap::default(), spots: Vec::new() }
    }

    /// Fails at the first probe that cannot work.
    pub fn check(&mut self, program: Program, notice: fn(&str)) -> Result<(), String> {
        let Program { executable, loaded_libraries, catalog } = program;
        let Some(executable) = executable else {
            self.wanted.iter_mut().for_each(|wanted| wanted.looks_everywhere = true);
            return Ok(());
        };
        let (program, libraries) = (Module::new(executable), std::cell::OnceCell::new());
        for (probe, wanted) in self.wanted.iter_mut().enumerate() {
            let mut mistakes = Vec::new();
            let mut binds = |wanted: &Wanted, binary: &Arc<Binary>, module: Option<&Module>| {
                if !wanted.may_be_in(binary, !binary.is_system()) {
                    return false;
                }
                let bound = module.map_or_else(|| Module::new(binary).bind(&wanted.spec), |it| it.bind(&wanted.spec));
                let Ok(bound) = bound.map_err(|mistake| mistakes.push((binary.is_system(), mistake))) else {
                    return false;
                };
                let is_there = !bound.spots.is_empty();
                self.ready.insert((Arc::as_ptr(binary) as usize, probe), bound);
                is_there
            };
            if binds(wanted, executable, Some(&program)) {
                continue;
            }
            let libraries: &Vec<_> =
                libraries.get_or_init(|| loaded_libraries.map_or_else(|| libraries_of(executable, catalog), Vec::from));
            let (system, own): (Vec<_>, Vec<_>) = libraries.iter().partition(|library| library.is_system());
            if own.iter().any(|library| binds(wanted, library, None)) {
                continue;
            }
            wanted.looks_everywhere = true;
            let is_in_system = system.iter().any(|library| binds(wanted, library, None));
            let all = || libraries.iter().chain([executable]);
            let is_named = |binary: &Arc<Binary>| wanted.spec.module.is_some() && wanted.may_be_in(binary, true);
            let may_wait = !all().any(is_named) && all().any(|binary| may_bring_code(binary));
            // A function of the system's may be only a namesake of one that is still to come.
            match mistakes.iter().find(|(in_system, _)| !(*in_system && may_wait)) {
                Some((_, mistake)) => return Err(mistake.show(&wanted.spec.text)),
                None if is_in_system || !mistakes.is_empty() => continue,
                None => {}
            }
            let own: Vec<_> = own.into_iter().map(Module::new).collect();
            let absence =
                Module::explain_absence(&[&program].into_iter().chain(&own).collect::<Vec<_>>(), &wanted.spec);
            if !may_wait {
                return Err(absence.show(&wanted.spec.text));
            }
            notice(&format!(
                "the probe '{}' waits for code that is loaded later, since {}",
                wanted.spec.text,
                absence.sentence()
            ));
            wanted.absence = Some(absence);
        }
        Ok(())
    }

    /// The module's spots, each with its id and its probe. The program is running, so a mistake is only noted.
    pub fn place(&mut self, binary: &Arc<Binary>, selected: bool, notice: fn(&str)) -> Vec<(u32, usize, BoundSpot)> {
        let (mut placed, module) = (Vec::new(), std::cell::OnceCell::new());
        for (probe, wanted) in self.wanted.iter_mut().enumerate().filter(|(_, it)| it.may_be_in(binary, selected)) {
            let ready = self.ready.remove(&(Arc::as_ptr(binary) as usize, probe));
            match ready.map_or_else(|| module.get_or_init(|| Module::new(binary)).bind(&wanted.spec), Ok) {
                Ok(Bound { spots, notes }) => {
                    wanted.notes.extend(notes);
                    for spot in spots {
                        self.spots.push((binary.clone(), probe, spot.address));
                        placed.push((self.spots.len() as u32 - 1, probe, spot));
                    }
                }
                Err(mistake) => {
                    if wanted.looks_everywhere {
                        notice(&format!(
                            "the probe '{}' misses {}: {}",
                            wanted.spec.text,
                            file_name(binary),
                            mistake.sentence()
                        ));
                    }
                    wanted.mistakes.push((file_name(binary), mistake));
                }
            }
        }
        placed
    }

    /// Where it is, if it is one of this probe's.
    pub fn spot(&self, id: u32, probe: usize) -> Option<(&Arc<Binary>, u64)> {
        self.spots.get(id as usize).filter(|spot| spot.1 == probe).map(|(binary, _, address)| (binary, *address))
    }

    pub fn address_of(&self, id: u32) -> Option<u64> {
        self.spots.get(id as usize).map(|&(.., address)| address)
    }

    pub fn spots_in<'a>(&'a self, binary: &'a Arc<Binary>) -> impl Iterator<Item = (u32, u64)> + 'a {
        (0..).zip(&self.spots).filter(|(_, spot)| Arc::ptr_eq(&spot.0, binary)).map(|(id, spot)| (id, spot.2))
    }

    pub fn notes(&self, probe: usize, is_bound: bool) -> Vec<String> {
        let Wanted { spec, absence, notes, mistakes, .. } = &self.wanted[probe];
        // A header's line need not have code in every module.
        let matter = mistakes.iter().filter(|(_, mistake)| !is_bound || mistake.span != spec.location_span);
        let mut notes = notes.clone();
        notes.extend(matter.map(|(module, mistake)| format!("It misses {module}: {}.", mistake.sentence())));
        if notes.is_empty() && !self.spots.iter().any(|spot| spot.1 == probe) {
            let why = absence.as_ref().map(|absence| format!(" In the program itself, {}.", absence.sentence()));
            notes.push(format!(
                "No module that was loaded has its location, or --skip names the one that has.{}",
                why.unwrap_or_default()
            ));
        }
        notes
    }
}

fn may_bring_code(binary: &Binary) -> bool {
    let brings = |name: &str| name == "system" || BRINGS_CODE.iter().any(|start| name.starts_with(start));
    match binary.interpreter() {
        None if binary.is_executable() => binary.symbols().named("execve").next().is_some(),
        _ => binary.imports().iter().any(|import| brings(&import.name)),
    }
}

/// Those that it will start with. Only its dynamic linker knows all the rules, so that is asked, as `ldd` does.
fn libraries_of(executable: &Binary, catalog: &Catalog) -> Vec<Arc<Binary>> {
    let ask = |linker| Command::new(linker).arg("--list").arg(executable.path()).stdin(Stdio::null()).output().ok();
    let listed = executable.interpreter().and_then(ask).map(|output| output.stdout).unwrap_or_default();
    let library = |line: &[u8]| {
        let start = line.windows(4).position(|arrow| arrow == b" => ").map_or(0, |arrow| arrow + 4);
        let end = line.windows(4).rposition(|address| address == b" (0x")?;
        let path = Path::new(std::ffi::OsStr::from_bytes(line.get(start..end)?.trim_ascii())).canonicalize().ok()?;
        catalog.open(&path, &path).ok()
    };
    listed.split(|&byte| byte == b'\n').filter_map(library).collect()
}
