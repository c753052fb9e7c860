//! Names, images and pods of containers, and policies that select by them.

mod enforcing;
mod imitated;
mod real;
mod runtimes;

pub fn tests() -> Vec<crate::Test> {
    [imitated::TESTS, real::TESTS, enforcing::TESTS].concat()
}
