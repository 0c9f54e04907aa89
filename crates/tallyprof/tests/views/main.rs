//! The reading commands: on profiles made by hand, on folded stacks, and on real recordings.

mod annotate;
mod arbitrary;
mod diff;
mod exports;
mod feedback;
mod files;
mod flat;
mod fuzz;
mod gate;
mod guide;
mod imports;
mod made;
mod merge;
mod partial;
mod privacy;
mod sections;
mod timeline;
mod tree;
