//! Finding the files that hold a binary's debug info. One that belongs to another build is never used.

use crate::Binary;
use crate::file::hexadecimal;
use object::Object;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(crate) fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn debug_folders() -> Vec<PathBuf> {
    let listed = std::env::var_os("TALLYPROF_DEBUG_DIRS").unwrap_or_default();
    let listed = std::env::split_paths(&listed).filter(|folder| !folder.as_os_str().is_empty());
    listed.chain([PathBuf::from("/usr/lib/debug")]).collect()
}

/// Where `debuginfod-find` and gdb keep what they have downloaded.
fn debuginfod_cache() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    variable("DEBUGINFOD_CACHE_PATH").or_else(|| {
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?;
        Some(cache.join("debuginfod_client"))
    })
}

fn open_with_build_id(beside: &Binary, path: &Path, id: &str) -> Option<Binary> {
    Binary::open_in(beside.root(), path).filter(|file| file.linker_build_id().as_deref() == Some(id))
}

pub(crate) fn find_by_build_id(beside: &Binary, id: &str) -> Option<Binary> {
    let (first, rest) = id.split_at_checked(2)?;
    let installed = debug_folders().into_iter().map(|folder| folder.join(format!(".build-id/{first}/{rest}.debug")));
    let downloaded = debuginfod_cache().map(|cache| cache.join(id).join("debuginfo"));
    installed.chain(downloaded).find_map(|path| open_with_build_id(beside, &path, id))
}

/// The folder that holds the file itself, with links resolved.
fn folder_of(binary: &Binary) -> PathBuf {
    real_path(binary).parent().map(Path::to_path_buf).unwrap_or_default()
}

/// Our own links say nothing of another root's.
fn real_path(binary: &Binary) -> PathBuf {
    binary.path().canonicalize().ok().filter(|_| binary.root().is_none()).unwrap_or_else(|| binary.path().into())
}

fn find_by_debuglink(binary: &Binary, build_id: Option<&str>) -> Option<Binary> {
    let (name, checksum) = binary.elf()?.gnu_debuglink().ok()??;
    let folder = folder_of(binary);
    let mirrored = debug_folders().into_iter().map(|root| root.join(folder.strip_prefix("/").unwrap_or(&folder)));
    let folders = [folder.clone(), folder.join(".debug")].into_iter().chain(mirrored).chain(debug_folders());
    let fits = |file: &Binary| match (build_id, file.linker_build_id()) {
        (Some(wanted), Some(found)) => wanted == found,
        _ => {
            let mut sum = flate2::Crc::new();
            sum.update(file.data());
            sum.sum() == checksum
        }
    };
    // The link may have the binary's own name, which then has the right ID too.
    let is_another = |file: &Binary| file.data() != binary.data();
    folders
        .filter_map(|folder| Binary::open_in(binary.root(), &folder.join(path_of(name))))
        .filter(is_another)
        .find(fits)
}

pub(crate) fn find_debug_file(binary: &Binary) -> Option<Binary> {
    if binary.has_section(".debug_info") && binary.has_section(".symtab") {
        return None;
    }
    let build_id = binary.linker_build_id();
    let separate = build_id.as_deref().and_then(|id| find_by_build_id(binary, id));
    separate.or_else(|| find_by_debuglink(binary, build_id.as_deref())).or_else(|| embedded_symbols(binary))
}

/// Fedora's stripped files keep the names of their local functions in a compressed ELF file of its own.
fn embedded_symbols(binary: &Binary) -> Option<Binary> {
    const LARGEST: u64 = 256 << 20;
    let packed = object::ObjectSection::data(&binary.elf()?.section_by_name(".gnu_debugdata")?).ok()?;
    let mut bytes = Vec::new();
    lzma_rust2::XzReader::new_mem_limit(packed, false, (LARGEST >> 10) as u32)
        .take(LARGEST)
        .read_to_end(&mut bytes)
        .ok()?;
    Binary::from_bytes(Path::new(&format!("{} (.gnu_debugdata)", binary.path().display())), bytes).ok()
}

/// Where `perf record` keeps its copy of the file with this build ID.
pub fn perf_cache_folder(id: &str) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(2).filter(|_| id.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let cache = variable("PERF_BUILDID_DIR").or_else(|| Some(variable("HOME")?.join(".debug")))?;
    Some(cache.join(".build-id").join(first).join(rest))
}

/// The build ID of dwz's shared file, if that is needed and not there.
pub(crate) fn missing_supplement(dwarf_file: &Binary) -> Option<String> {
    let (_, id) = dwarf_file.elf()?.gnu_debugaltlink().ok()??;
    find_supplement(dwarf_file).is_none().then(|| hexadecimal(id))
}

/// The file into which dwz moved what several binaries share.
pub(crate) fn find_supplement(dwarf_file: &Binary) -> Option<Binary> {
    let elf = dwarf_file.elf()?;
    if let Some((name, id)) = elf.gnu_debugaltlink().ok()? {
        let id = hexadecimal(id);
        let named = open_with_build_id(dwarf_file, &folder_of(dwarf_file).join(path_of(name)), &id);
        return named.or_else(|| find_by_build_id(dwarf_file, &id));
    }
    let (name, checksum) = debug_sup(dwarf_file)?;
    let file = Binary::open_in(dwarf_file.root(), &folder_of(dwarf_file).join(path_of(name)))?;
    (debug_sup(&file)?.1 == checksum).then_some(file)
}

/// The file name and checksum in DWARF 5's `.debug_sup`, which follow a version and a flag.
fn debug_sup(file: &Binary) -> Option<(&[u8], &[u8])> {
    let elf = file.elf()?;
    let data = object::ObjectSection::data(&elf.section_by_name(".debug_sup")?).ok()?.get(3..)?;
    Some(data.split_at(data.iter().position(|&byte| byte == 0)?))
}

/// The `.dwp` package. Its units are matched by their own IDs.
pub(crate) fn find_package(binary: &Binary, dwarf_file: &Binary) -> Option<Binary> {
    [binary, dwarf_file].into_iter().find_map(|file| {
        let mut path = real_path(file).into_os_string();
        path.push(".dwp");
        Binary::open_in(binary.root(), Path::new(&path))
    })
}

/// The places where a `.dwo` file may be: where it was built, or beside the binary.
pub(crate) fn split_unit_paths(binary: &Path, built_in: &Path, name: &Path) -> [PathBuf; 3] {
    let beside = binary.parent().unwrap_or(binary);
    [built_in.join(name), beside.join(name), beside.join(name.file_name().unwrap_or_default())]
}

impl Binary {
    /// perf's copy of the build that was at `path`.
    pub fn from_cache(id: &str, path: &Path) -> Option<Self> {
        let folder = perf_cache_folder(id)?;
        let open = |copy: PathBuf| Self::from_file(&crate::file::open_regular(&copy).ok()?, path).ok();
        [folder.join("elf"), folder.join("vdso")].into_iter().filter_map(open).find(|binary| binary.has_build_id(id))
    }

    /// A sentence for the user, fitted to where the file seems to come from.
    pub fn how_to_get_debug_info(&self) -> String {
        let elf = self.elf();
        let comment = elf.as_ref().and_then(|elf| object::ObjectSection::data(&elf.section_by_name(".comment")?).ok());
        let link = elf.as_ref().and_then(|elf| elf.gnu_debuglink().ok().flatten());
        let installed = ["/usr/bin", "/usr/sbin", "/usr/libexec", "/usr/lib", "/usr/lib64", "/bin", "/sbin", "/lib"];
        if installed.iter().any(|folder| self.path().starts_with(folder)) {
            "Install its debug symbols (the package ending in -dbgsym or -debuginfo).".into()
        } else if let Some((name, _)) = link {
            let name = path_of(name).display();
            format!("Put {name} from the same build beside it, or in a folder listed in TALLYPROF_DEBUG_DIRS.")
        } else if comment.is_some_and(|comment| comment.windows(5).any(|word| word == b"rustc")) {
            "Set debug = true and strip = false in Cargo's profile, or pass -g to rustc.".into()
        } else {
            "Build it with -g, which does not change the code, and do not strip it.".into()
        }
    }
}
