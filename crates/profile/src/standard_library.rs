//! What the standard library of Rust, C or C++ is. Everything that tells it from the user's code asks here.

use crate::{Function, Profile};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const FOLDERS: [&str; 5] = ["/rustc/", "/rust/deps/", "/usr/include/", "/usr/lib/", "/usr/src/rustc-"];
/// Where rustc points when the sources of its library are installed, and the headers of any C++ toolchain.
const INNER_FOLDERS: [&str; 4] = ["/lib/rustlib/src/rust/", "/include/c++/", "/lib/gcc/", "/lib/clang/"];
/// The folders and headers in `/usr/include` where the libraries of C, C++ and D have inline functions.
const STANDARD_HEADERS: &str = "argp argz arpa asm asm-generic bits byteswap c++ ctype d endian fortify inttypes linux math \
                                netinet pthread sched stdio stdlib string strings sys threads unistd wchar";
/// Where package managers and build tools keep other people's code.
const DEPENDENCY_FOLDERS: [&str; 10] = [
    "/registry/src/",
    "/git/checkouts/",
    "/vendor/",
    "/third_party/",
    "/_deps/",
    "/.conan2/",
    "/vcpkg_installed/",
    "/.dub/packages/",
    "/usr/local/include/",
    "/nix/store/",
];
const LIBRARIES: [&str; 2] = ["libstdc++.", "libc++"];
/// For functions that have no source file.
const MANGLED_SCOPES: [&str; 6] = ["_ZSt", "_ZNSt", "_ZNKSt", "_ZNSs", "_ZNSa", "_ZN9__gnu_cxx"];
const SCOPES: [&str; 5] = ["std::", "core::", "alloc::", "hashbrown::", "__rustc::"];

/// The standard library of any of the languages, and the system's headers.
pub fn is_system_source(path: &Path) -> bool {
    let (text, path) = (path.to_string_lossy(), path.as_os_str().as_bytes());
    // Some builds of Rust's library name its files from the top of the compiler's own tree.
    let is_in_rustcs_tree = path.starts_with(b"library/") && path.ends_with(b".rs");
    is_in_rustcs_tree
        || FOLDERS.iter().any(|folder| path.starts_with(folder.as_bytes()))
        || INNER_FOLDERS.iter().any(|folder| text.contains(folder))
}

/// As [`is_system_source`], without the headers of other libraries that are installed beside those of the C library.
pub fn is_standard_source(path: &Path) -> bool {
    let Ok(header) = path.strip_prefix("/usr/include") else { return is_system_source(path) };
    let first = header.iter().filter_map(|name| name.to_str()).find(|name| !name.contains("-linux-"));
    first.is_some_and(|name| STANDARD_HEADERS.split(' ').any(|it| it == name.strip_suffix(".h").unwrap_or(name)))
}

/// The standard library, the system's headers, and packages that a tool fetched.
pub fn is_dependency_source(path: &Path) -> bool {
    let text = path.to_string_lossy();
    is_system_source(path) || DEPENDENCY_FOLDERS.iter().any(|folder| text.contains(folder))
}

/// The Rust crate that a source file belongs to, by its folder and without a version.
pub fn crate_of(path: &Path) -> Option<&str> {
    let text = path.to_str().filter(|text| text.ends_with(".rs"))?;
    let folder = match text.split_once("/registry/src/") {
        Some((_, in_registry)) => in_registry.split('/').nth(1)?,
        None => text[..text.rfind("/src/")?].rsplit('/').next()?,
    };
    let version = folder.match_indices('-').map(|(at, _)| at).find(|&at| {
        let mut numbers = folder[at + 1..].splitn(3, '.');
        numbers.clone().count() == 3 && numbers.next().is_some_and(|major| major.parse::<u64>().is_ok())
    });
    Some(&folder[..version.unwrap_or(folder.len())]).filter(|name| !name.is_empty())
}

impl Profile {
    /// By its library, or else by its source file, or else by its name.
    pub fn is_standard(&self, function: &Function) -> bool {
        let library = function.module.map(|module| self[module].path.base_name()).unwrap_or_default();
        if LIBRARIES.iter().any(|start| library.starts_with(start)) {
            return true;
        }
        match function.source {
            Some(source) => is_system_source(self[source.file].path.as_path()),
            None => has_standard_name(function),
        }
    }
}

fn has_standard_name(function: &Function) -> bool {
    let (name, symbol) = (&function.name, function.symbol.as_deref().unwrap_or_default());
    // What is implemented for a type without a path, such as `<T as ToString>`, is the trait's own crate's.
    let scoped = match name.strip_prefix('<').and_then(|name| name.split_once(" as ")) {
        Some((kind, implemented)) if !kind.contains("::") => implemented,
        _ => name.trim_start_matches(['<', '&']),
    };
    MANGLED_SCOPES.iter().any(|scope| symbol.starts_with(scope)) || SCOPES.iter().any(|scope| scoped.starts_with(scope))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installed_library_is_the_systems_but_not_standard() {
        let kinds = |path: &str| (is_system_source(path.as_ref()), is_standard_source(path.as_ref()));
        for header in ["stdlib.h", "x86_64-linux-gnu/bits/stdio2.h", "c++/12/vector", "x86_64-linux-gnu/c++/12/a.h"] {
            assert_eq!(kinds(&format!("/usr/include/{header}")), (true, true), "{header}");
        }
        for header in ["nlohmann/json.hpp", "xxhash.h", "x86_64-linux-gnu/qt6/QtCore/qlist.h"] {
            assert_eq!(kinds(&format!("/usr/include/{header}")), (true, false), "{header}");
        }
        assert_eq!(kinds("/usr/lib/gcc/x86_64-linux-gnu/12/include/emmintrin.h"), (true, true));
        assert_eq!(kinds("/home/include/stdlib.h"), (false, false));
    }
}
