//! Which name was lately resolved to an address, in each network namespace.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::rc::Rc;

use foldhash::fast::RandomState;

use super::recent::Recent;
use crate::event::dns::Answer;

#[derive(Default)]
pub struct Resolved {
    names: Recent<Rc<[u8]>>,
    hasher: RandomState,
}

impl Resolved {
    pub fn learn(&mut self, namespace: u32, answer: &Answer) {
        let name: Rc<[u8]> = answer.name.as_slice().into();
        for address in &answer.addresses {
            self.names.insert(self.hasher.hash_one((namespace, address)), name.clone(), name.len());
        }
    }

    pub fn name_of(&self, namespace: u32, address: IpAddr) -> Option<Rc<[u8]>> {
        self.names.get(self.hasher.hash_one((namespace, &address))).cloned()
    }
}
