//! Compiled detections, and the index that finds the few worth evaluating for an event.

mod expression;
mod folders;
mod index;
mod paths;
mod programs;
mod test;
mod wildcard;

pub use self::expression::Expression;
pub use self::folders::or_folder_above;
pub use self::index::{Candidates, Index};
pub use self::paths::{add_paths, needs_every_path};
pub use self::programs::program_named;
pub use self::test::{Comparison, Test, TimePart, number};
pub use self::wildcard::{Anchors, Piece, Regexes, Wildcard};
