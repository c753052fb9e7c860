//! Names, images and pods of containers, and policies that select by them.

mod imitated;

pub fn tests() -> Vec<crate::Test> {
    [imitated::TESTS].concat()
}
