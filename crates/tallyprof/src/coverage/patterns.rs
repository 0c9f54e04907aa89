//! The patterns of `--include` and `--exclude`.

use anyhow::{Context, Result};
use globset::{Glob, GlobSet, GlobSetBuilder};
use std::path::{Path, PathBuf};

pub struct Patterns {
    here: PathBuf,
    /// Those that start with `/` or `*`.
    on_whole_path: GlobSet,
    /// The others never see the folders above this one, so `tests` is harmless in `~/tests/project`.
    on_path_from_here: GlobSet,
}

impl Patterns {
    pub fn new(patterns: &[String]) -> Result<Self> {
        let (mut whole, mut from_here) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        for pattern in patterns {
            let (set, stem) = match pattern.trim_end_matches('/') {
                "." => (&mut from_here, "[!/]*".into()),
                stem if pattern.starts_with(['/', '*']) => (&mut whole, stem.into()),
                stem => (&mut from_here, stem.strip_prefix("./").map_or_else(|| format!("**/{stem}"), String::from)),
            };
            for glob in [format!("{stem}/**"), stem] {
                let glob = Glob::new(&glob).map_err(|error| error.kind().clone()).map_err(anyhow::Error::msg);
                set.add(glob.with_context(|| format!("`{pattern}` is not a valid pattern"))?);
            }
        }
        let here = std::env::current_dir().unwrap_or_default();
        Ok(Self { here, on_whole_path: whole.build()?, on_path_from_here: from_here.build()? })
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.on_whole_path.is_match(path)
            || self.on_path_from_here.is_match(path.strip_prefix(&self.here).unwrap_or(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_files_and_folders_but_not_the_folders_above() {
        let matches = |pattern: &str, path: &str| {
            Patterns { here: "/tests/app".into(), ..Patterns::new(&[pattern.into()]).unwrap() }.matches(path.as_ref())
        };
        for pattern in ["src", "src/", "./src", ".", "net", "tcp.rs", "*.rs", "src/*.rs", "*/net/*", "/tests", "/"] {
            assert!(matches(pattern, "/tests/app/src/net/tcp.rs"), "{pattern}");
        }
        for pattern in ["tests", "app", "./net", "cp.rs", "*.c", "/src"] {
            assert!(!matches(pattern, "/tests/app/src/net/tcp.rs"), "{pattern}");
        }
        assert!(matches("include", "/usr/include/stdio.h") && !matches(".", "/usr/include/stdio.h"));
    }
}
