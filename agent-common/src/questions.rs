//! What the enforcing hooks ask of a policy, and how a question is spelt for its automata.

use crate::table;

table! {
    /// What a policy can forbid as a whole.
    Feature: &'static str {
        UserNamespace => "create-user-namespace",
        BpfProgram => "load-bpf-program",
        SocketFilter => "attach-socket-filter",
        Userfaultfd => "userfaultfd",
        Splice => "splice",
        ChmodExecutable => "chmod-executable",
        ChmodSetId => "chmod-set-id",
        OpenBlockDevice => "open-block-device",
        MountBlockDevice => "mount-block-device",
    }
}

table! {
    MountOperation: &'static str {
        New => "mount",
        Bind => "bind",
        Remount => "remount",
        Move => "move",
        Propagate => "propagate",
        Unmount => "umount",
        Pivot => "pivot-root",
    }
}

table! {
    Transport: &'static str {
        Tcp => "tcp",
        Udp => "udp",
        Other => "other",
    }
}
