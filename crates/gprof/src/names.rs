//! Names as GNU's demangler spells them.

use crate::Options;
use tallyprof_binary::demangle;

pub fn shown(symbol: &str, options: &Options) -> String {
    let is_d = symbol.starts_with("_D") && options.demangling_style.as_deref() == Some("dlang");
    let is_rust = symbol.starts_with("_R") || (symbol.starts_with("_ZN") && symbol.contains("17h"));
    match options.mangled {
        false if is_d || is_rust => demangle(symbol).into(),
        false if symbol.starts_with("_Z") => cpp(symbol).unwrap_or_else(|| symbol.into()),
        _ => symbol.into(),
    }
}

fn cpp(symbol: &str) -> Option<String> {
    cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok()
}
