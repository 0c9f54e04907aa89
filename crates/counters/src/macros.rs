//! The four macros, and the two forms that they expand to.

/// Counts how often this line runs.
///
/// The name is a constant string. Places that use the same name with the same macro add up.
///
/// ```
/// use std::collections::HashMap;
/// use tallyprof_counters::{count, snapshot};
///
/// let mut map = HashMap::new();
/// for key in [1, 2, 1, 1] {
///     if map.insert(key, ()).is_some() {
///         count!("inserts that replaced a key");
///     }
/// }
/// assert_eq!(snapshot().get("inserts that replaced a key").unwrap().count(), 2);
/// ```
#[macro_export]
macro_rules! count {
    ($name:expr $(,)?) => {
        $crate::__record!(Count, $name, 1u8)
    };
}

/// Adds an integer to a total, which has 128 bits.
///
/// ```
/// use tallyprof_counters::{snapshot, sum};
///
/// for change in [40, -5, 7] {
///     sum!("balance", change);
/// }
/// let counters = snapshot();
/// let balance = counters.get("balance").unwrap();
/// assert_eq!((balance.total(), balance.min(), balance.max()), (Some(42), Some(-5), Some(40)));
/// ```
#[macro_export]
macro_rules! sum {
    ($name:expr, $value:expr $(,)?) => {
        $crate::__record!(Sum, $name, $value)
    };
}

/// Adds an integer to a histogram. Small values have a [`Bucket`](crate::Bucket) each; larger ones share.
///
/// ```
/// use tallyprof_counters::{histogram, snapshot};
///
/// for probes in [1, 1, 3, 1000] {
///     histogram!("probes", probes);
/// }
/// let counters = snapshot();
/// let buckets = counters.get("probes").unwrap().buckets();
/// assert_eq!((buckets[0].low, buckets[0].high, buckets[0].count), (1, 1, 2));
/// assert!((buckets[2].low..=buckets[2].high).contains(&1000));
/// ```
#[macro_export]
macro_rules! histogram {
    ($name:expr, $value:expr $(,)?) => {
        $crate::__record!(Histogram, $name, $value)
    };
}

/// Times the rest of the enclosing block by the wall clock, in nanoseconds, however the block is left.
///
/// Every pass adds its own duration, so passes that overlap, by recursion or in several threads, add up to more than
/// the time that went by. Across an `.await`, the waiting counts.
///
/// ```
/// use std::time::Duration;
/// use tallyprof_counters::{snapshot, time};
///
/// {
///     time!("nap");
///     std::thread::sleep(Duration::from_millis(2));
/// }
/// assert!(snapshot().get("nap").unwrap().duration().unwrap() >= Duration::from_millis(2));
/// ```
#[macro_export]
macro_rules! time {
    ($name:expr $(,)?) => {
        $crate::__time!($name);
    };
}

// Items in a macro are not hygienic, hence the long names.
#[cfg(feature = "enabled")]
#[doc(hidden)]
#[macro_export]
macro_rules! __site {
    ($kind:ident, $name:expr) => {{
        static __TALLYPROF_SITE: $crate::__private::Site =
            $crate::__private::Site::new($crate::Kind::$kind, $name, ::core::file!(), ::core::line!());
        $crate::__private::thread_local! {
            static __TALLYPROF_HELD: $crate::__private::Held = const { $crate::__private::Held::none() };
        }
        (&__TALLYPROF_SITE, &__TALLYPROF_HELD)
    }};
}

#[cfg(feature = "enabled")]
#[doc(hidden)]
#[macro_export]
macro_rules! __record {
    ($kind:ident, $name:expr, $value:expr) => {{
        let (site, held) = $crate::__site!($kind, $name);
        site.record(held, $crate::Kind::$kind, $value)
    }};
}

#[cfg(feature = "enabled")]
#[doc(hidden)]
#[macro_export]
macro_rules! __time {
    ($name:expr) => {
        let _timer = $crate::__private::Timer::start($crate::__site!(Time, $name));
    };
}

#[cfg(not(feature = "enabled"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __record {
    (Count, $name:expr, $value:expr) => {{
        const _: &str = $name;
    }};
    ($kind:ident, $name:expr, $value:expr) => {{
        const _: &str = $name;
        // Keeps the value's type checked and its variables used. The arm is dropped before any code is made.
        match () {
            () => {}
            () => $crate::__private::check($name, $value),
        }
    }};
}

#[cfg(not(feature = "enabled"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __time {
    ($name:expr) => {
        const _: &str = $name;
    };
}
