//! User names, from the text of a `passwd` file. A static binary has no NSS.

use std::rc::Rc;

use foldhash::HashMap;

/// User names by uid. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Users(Rc<HashMap<u32, Rc<str>>>);

impl Users {
    /// Reads the text of a `passwd` file, and skips malformed lines.
    pub fn parse(passwd: &str) -> Self {
        let entries = agent_base::passwd::entries(passwd);
        Self(Rc::new(entries.map(|(uid, name)| (uid, name.into())).collect()))
    }

    /// The name of `uid`, if the file has one.
    pub fn name(&self, uid: u32) -> Option<Rc<str>> {
        self.0.get(&uid).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_entry_wins_and_junk_is_skipped() {
        let users = Users::parse(
            "#old:x:0:0\nroot:x:0:0::/root:/bin/sh\n\n+::::::\ntoor:x:0:0\nweb:x:33:33\n",
        );
        assert_eq!(
            [0, 33, 34].map(|uid| users.name(uid)),
            [Some("root".into()), Some("web".into()), None]
        );
    }
}
