//! Names, images and pods of containers, and policies that select by them.

mod enforcing;
mod imitated;
mod kubernetes;
mod real;
pub mod runtimes;
mod shipped_image;
mod whole_cluster;

pub fn tests() -> Vec<crate::Test> {
    [imitated::TESTS, real::TESTS, enforcing::TESTS, whole_cluster::TESTS].concat()
}

/// Of what `deploy` holds: the image, and the pods. They need the BPF LSM, and files that only `--slow` brings.
pub fn slow_tests() -> [Vec<crate::Test>; 2] {
    [shipped_image::TESTS, kubernetes::TESTS]
        .map(|tests| crate::only_if(crate::support::has_bpf_lsm, tests))
}
