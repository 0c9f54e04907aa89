//! The functions that allocators offer, and what their arguments mean.

use crate::x86_64::{Remark, Signature};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// Names, and the roles of their arguments: see [`public_signature`] and [`signature`].
type Family = &'static [(&'static str, &'static str)];

/// The C library's and jemalloc's, which other allocators offer too, plainly or under a prefix.
const C: Family = &[
    ("malloc valloc pvalloc mallocx", "size"),
    ("calloc", "count,size"),
    ("realloc rallocx", "ptr,size"),
    ("reallocf", "ptr,size freeing"),
    ("reallocarray", "ptr,count,size"),
    ("reallocarr", "inout,count,size"),
    ("xallocx", "ptr,size,extra"),
    ("memalign aligned_alloc", "_,size"),
    ("posix_memalign", "out,_,size"),
    ("free cfree dallocx sdallocx free_sized free_aligned_sized", "ptr"),
];

/// Under `mi_`, and with a heap before the other arguments under `mi_heap_` and `mi_theap_`.
const MIMALLOC_IN_ANY_HEAP: Family = &[
    (
        "malloc zalloc malloc_small zalloc_small malloc_aligned malloc_aligned_at zalloc_aligned zalloc_aligned_at",
        "size",
    ),
    ("alloc_new", "size"),
    ("calloc mallocn calloc_aligned calloc_aligned_at alloc_new_n", "count,size"),
    ("realloc rezalloc realloc_aligned realloc_aligned_at rezalloc_aligned rezalloc_aligned_at", "ptr,size"),
    ("reallocf", "ptr,size freeing"),
    ("reallocn recalloc recalloc_aligned recalloc_aligned_at", "ptr,count,size"),
    ("strdup strndup", "_ text"),
    ("realpath", "_,buffer text"),
];

const MIMALLOC: Family = &[
    ("mi_new mi_new_nothrow mi_new_aligned mi_new_aligned_nothrow", "size"),
    ("mi_umalloc mi_umalloc_small mi_umalloc_aligned mi_uzalloc_small mi_uzalloc_aligned", "size"),
    ("mi_new_n mi_ucalloc", "count,size"),
    ("mi_expand mi__expand mi_new_realloc mi_urealloc", "ptr,size"),
    ("mi_new_reallocn mi_aligned_recalloc mi_aligned_offset_recalloc", "ptr,count,size"),
    ("mi_free_size mi_free_aligned mi_free_size_aligned mi_free_small mi_ufree", "ptr"),
    ("mi_mbsdup", "_ text"),
    ("mi_wcsdup", "_ wide"),
    ("mi_dupenv_s", "out text"),
    ("mi_wdupenv_s", "out wide"),
    ("mi_heap_new mi_heap_new_ex mi_heap_new_in_arena", "_ creating"),
    ("mi_heap_theap", "_ aliasing"),
    ("mi_heap_set_default mi_theap_set_default", "_ defaulting"),
    ("mi_heap_delete", "_ releasing"),
    ("mi_heap_destroy", "_ destroying"),
];

/// Those of gperftools, and of Google's later version.
const TCMALLOC: Family = &[
    ("tc_malloc_skip_new_handler tc_new tc_new_nothrow tc_new_aligned tc_new_aligned_nothrow", "size"),
    ("tc_newarray tc_newarray_nothrow tc_newarray_aligned tc_newarray_aligned_nothrow", "size"),
    ("tc_delete tc_delete_nothrow tc_delete_aligned tc_delete_aligned_nothrow", "ptr"),
    ("tc_deletearray tc_deletearray_nothrow tc_deletearray_aligned tc_deletearray_aligned_nothrow", "ptr"),
    ("tc_delete_sized tc_delete_sized_aligned tc_deletearray_sized tc_deletearray_sized_aligned", "ptr"),
    ("__size_returning_new __size_returning_new_hot_cold", "size"),
    ("__size_returning_new_aligned __size_returning_new_aligned_hot_cold", "size"),
    ("tcmalloc_size_returning_operator_new tcmalloc_size_returning_operator_new_nothrow", "size"),
    ("tcmalloc_size_returning_operator_new_hot_cold tcmalloc_size_returning_operator_new_hot_cold_nothrow", "size"),
    ("tcmalloc_size_returning_operator_new_aligned tcmalloc_size_returning_operator_new_aligned_nothrow", "size"),
];

const RUST: Family =
    &[("__rust_alloc __rust_alloc_zeroed", "size"), ("__rust_realloc", "ptr,_,_,size"), ("__rust_dealloc", "ptr")];

/// Under these the functions of [`C`] are known; jemalloc can be built with any other.
const PREFIXES: [&str; 6] = ["", "__libc_", "mi_", "tc_", "je_", "_rjem_"];

/// The roles that `--allocator` takes.
pub fn public_signature(roles: &str) -> Option<Signature> {
    let is_public = |role: &str| ["_", "ptr", "size", "count", "out"].contains(&role.trim());
    let signature = roles.split(',').all(is_public).then(|| signature(&roles.replace(' ', "")))??;
    let only_frees = signature.block.is_some() && signature.count.or(signature.out).is_none();
    (signature.size.is_some() || only_frees).then_some(signature)
}

/// The role of each argument, and perhaps a word for what else the function does.
fn signature(text: &str) -> Option<Signature> {
    let (roles, manner) = text.split_once(' ').unwrap_or((text, ""));
    let mut signature = Signature::default();
    for (index, role) in (0..).zip(roles.split(',')) {
        let earlier = match role {
            _ if index == 6 => return None,
            "_" => None,
            "ptr" => signature.block.replace(index),
            "size" => signature.size.replace(index),
            "count" => signature.count.replace(index),
            "out" => signature.out.replace(index),
            "inout" => signature.block.replace(index).or(signature.out.replace(index)),
            "buffer" => signature.buffer.replace(index),
            "extra" => signature.remark.replace((Remark::InPlace, index)).map(|(_, index)| index),
            "pool" => signature.remark.replace((Remark::FromPool, index)).map(|(_, index)| index),
            _ => return None,
        };
        if earlier.is_some() {
            return None;
        }
    }
    match manner {
        "" => {}
        "text" => signature.character_size = Some(1),
        "wide" => signature.character_size = Some(2),
        "freeing" if signature.remark.is_some() => signature.remark = Some((Remark::FromPoolOrFree, 0)),
        "freeing" => signature.remark = Some((Remark::OrFree, 0)),
        "creating" => signature.remark = Some((Remark::NewPool, 0)),
        "aliasing" => signature.remark = Some((Remark::PoolAlias, 0)),
        "defaulting" => signature.remark = Some((Remark::DefaultPool, 0)),
        "releasing" => signature.remark = Some((Remark::ReleasePool, 0)),
        "destroying" => signature.remark = Some((Remark::DestroyPool, 0)),
        _ => return None,
    }
    Some(signature)
}

static KNOWN: LazyLock<FxHashMap<String, Signature>> = LazyLock::new(|| {
    let mut known = FxHashMap::default();
    let mut add = |prefix: &str, first_role: &str, family: Family| {
        for (names, roles) in family {
            let signature = signature(&format!("{first_role}{roles}")).expect("the tables are well-formed");
            known.extend(names.split(' ').map(|name| (format!("{prefix}{name}"), signature)));
        }
    };
    for prefix in PREFIXES {
        add(prefix, "", C);
    }
    for (prefix, first_role) in [("mi_", ""), ("mi_heap_", "pool,"), ("mi_theap_", "pool,")] {
        add(prefix, first_role, MIMALLOC_IN_ANY_HEAP);
    }
    for family in [MIMALLOC, TCMALLOC, RUST] {
        add("", "", family);
    }
    const FORMS: &str = " RKSt9nothrow_t St11align_val_t St11align_val_tRKSt9nothrow_t";
    const HINTED: &str = " 12__hot_cold_t RKSt9nothrow_t12__hot_cold_t St11align_val_t12__hot_cold_t \
                          St11align_val_tRKSt9nothrow_t12__hot_cold_t";
    // With a size of its own, `new` is a placement form of the user's.
    const SIZED: &str = " m mSt11align_val_t";
    for (operator, forms, role) in
        [("nwm", HINTED, "size"), ("nam", HINTED, "size"), ("dlPv", SIZED, "ptr"), ("daPv", SIZED, "ptr")]
    {
        for form in FORMS.split(' ').chain(forms.split(' ')) {
            known.extend(signature(role).map(|signature| (format!("_Z{operator}{form}"), signature)));
        }
    }
    known
});

pub fn known(name: &str) -> Option<Signature> {
    KNOWN.get(name).copied()
}

/// rustc mangles the names of its allocator's functions since 1.88.
pub fn plain_name(symbol: &str) -> &str {
    match symbol.starts_with("_RNvC").then(|| symbol.split_once("___rustc")).flatten() {
        Some((_, rest)) => rest.trim_start_matches(char::is_numeric).strip_prefix('_').unwrap_or(symbol),
        None => symbol,
    }
}
