//! What the programs need to know about the running kernel. The agent looks each fact up in
//! the kernel's BTF and passes it as a read-only global, so one object fits every kernel.

use crate::table;

/// The value of a fact that this kernel lacks.
pub const MISSING: u32 = 0x7fff_ffff;

/// A program that needs a missing fact calls the helper with this number plus the fact's. No such
/// helper exists, so the verifier refuses that program alone, and its log tells which fact it was.
pub const MISSING_FACT_HELPER: u32 = 0x0bad_0000;

#[derive(Clone, Copy, Debug)]
pub enum Lookup {
    /// The offset of `struct.member.member`, which must be at least `size` bytes long.
    /// `old|new` accepts either name for a member.
    Member { path: &'static str, size: u32 },
    /// The value of an enumerator.
    Enumerator { of: &'static str, name: &'static str },
    /// The size of a struct.
    SizeOf(&'static str),
    /// The position of a function's parameter.
    Parameter { of: &'static str, name: &'static str },
}

const fn member(path: &'static str, size: u32) -> Lookup {
    Lookup::Member { path, size }
}

const fn pointer(path: &'static str) -> Lookup {
    member(path, 8)
}

/// A member that is only stepped into, not loaded.
const fn embedded(path: &'static str) -> Lookup {
    member(path, 0)
}

const fn enumerator(of: &'static str, name: &'static str) -> Lookup {
    Lookup::Enumerator { of, name }
}

table! {
    Fact: Lookup {
        TaskFlags => member("task_struct.flags", 4),
        TaskPid => member("task_struct.pid", 4),
        TaskTgid => member("task_struct.tgid", 4),
        TaskLeader => pointer("task_struct.group_leader"),
        TaskParent => pointer("task_struct.real_parent"),
        TaskStart => member("task_struct.start_boottime", 8),
        TaskExecCount => member("task_struct.self_exec_id", 8),
        TaskParentExecCount => member("task_struct.parent_exec_id", 8),
        TaskComm => member("task_struct.comm", 16),
        TaskCred => pointer("task_struct.cred"),
        TaskLoginUid => member("task_struct.loginuid.val", 4),
        TaskSessionId => member("task_struct.sessionid", 4),
        TaskNamespaces => pointer("task_struct.nsproxy"),
        TaskFs => pointer("task_struct.fs"),
        TaskMm => pointer("task_struct.mm"),
        TaskSignal => pointer("task_struct.signal"),
        TaskCgroups => pointer("task_struct.cgroups"),
        TaskThreadPid => pointer("task_struct.thread_pid"),

        PidLevel => member("pid.level", 4),
        PidNumbers => embedded("pid.numbers"),
        UpidSize => Lookup::SizeOf("upid"),
        UpidNumber => member("upid.nr", 4),
        UpidNamespace => pointer("upid.ns"),

        CredUid => member("cred.uid.val", 4),
        CredEuid => member("cred.euid.val", 4),
        CredGid => member("cred.gid.val", 4),
        CredEgid => member("cred.egid.val", 4),
        CredUserNamespace => pointer("cred.user_ns"),

        MountNamespace => pointer("nsproxy.mnt_ns"),
        NetNamespace => pointer("nsproxy.net_ns"),
        UtsNamespace => pointer("nsproxy.uts_ns"),
        IpcNamespace => pointer("nsproxy.ipc_ns"),
        CgroupNamespace => pointer("nsproxy.cgroup_ns"),
        MountNamespaceId => member("mnt_namespace.ns.inum", 4),
        NetNamespaceId => member("net.ns.inum", 4),
        UtsNamespaceId => member("uts_namespace.ns.inum", 4),
        IpcNamespaceId => member("ipc_namespace.ns.inum", 4),
        CgroupNamespaceId => member("cgroup_namespace.ns.inum", 4),
        UserNamespaceId => member("user_namespace.ns.inum", 4),
        PidNamespaceId => member("pid_namespace.ns.inum", 4),

        SignalLive => member("signal_struct.live.counter", 4),
        SignalExitCode => member("signal_struct.group_exit_code", 4),
        SignalTty => pointer("signal_struct.tty"),
        TtyName => member("tty_struct.name", 16),
        TtyIndex => member("tty_struct.index", 4),
        TtyDriver => pointer("tty_struct.driver"),
        TtyMajor => member("tty_driver.major", 4),
        TtyMinorStart => member("tty_driver.minor_start", 4),

        CssSetUnified => pointer("css_set.dfl_cgrp"),
        CssSetControllers => embedded("css_set.subsys"),
        PidsController => enumerator("cgroup_subsys_id", "pids_cgrp_id"),
        CssCgroup => pointer("cgroup_subsys_state.cgroup"),
        CgroupRoot => pointer("cgroup.root"),
        CgroupHierarchy => member("cgroup_root.hierarchy_id", 4),
        CgroupNode => pointer("cgroup.kn"),
        NodeId => member("kernfs_node.id", 8),
        NodeParent => pointer("kernfs_node.parent|__parent"),
        NodeName => pointer("kernfs_node.name"),

        MmExeFile => pointer("mm_struct.exe_file"),
        MmArgStart => member("mm_struct.arg_start", 8),
        MmArgEnd => member("mm_struct.arg_end", 8),
        BinprmFile => pointer("linux_binprm.file"),
        BinprmFilename => pointer("linux_binprm.filename"),
        BinprmInterpreter => pointer("linux_binprm.interp"),
        BinprmArgc => member("linux_binprm.argc", 4),
        BinprmBuffer => member("linux_binprm.buf", 4),

        FsWorkingDirectory => embedded("fs_struct.pwd"),
        FilePath => embedded("file.f_path"),
        FileMode => member("file.f_mode", 4),
        FileInode => pointer("file.f_inode"),
        InodeMode => member("inode.i_mode", 2),
        PathMount => pointer("path.mnt"),
        PathDentry => pointer("path.dentry"),
        DentryParent => pointer("dentry.d_parent"),
        DentryNameHash => member("dentry.d_name.hash", 4),
        DentryNameLength => member("dentry.d_name.len", 4),
        DentryName => pointer("dentry.d_name.name"),
        DentryShortName => member("dentry.d_iname|d_shortname", 32),
        MountParent => pointer("mount.mnt_parent"),
        MountPoint => pointer("mount.mnt_mountpoint"),
        MountVfs => embedded("mount.mnt"),
        MountRoot => pointer("mount.mnt.mnt_root"),

        SocketSock => pointer("socket.sk"),
        SockFamily => member("sock.__sk_common.skc_family", 2),
        SockProtocol => member("sock.sk_protocol", 2),
        SockLocalIp4 => member("sock.__sk_common.skc_rcv_saddr", 4),
        SockLocalIp6 => member("sock.__sk_common.skc_v6_rcv_saddr", 16),
        SockLocalPort => member("inet_sock.inet_sport", 2),
        SockRouteIp4 => member("inet_sock.cork.fl.u.ip4.saddr", 4),

        ModuleName => member("module.name", 56),
        ReadingModule => enumerator("kernel_read_file_id", "READING_MODULE"),
        ReadingCompressedModule => enumerator("kernel_read_file_id", "READING_MODULE_COMPRESSED"),
        LoadingModule => enumerator("kernel_load_data_id", "LOADING_MODULE"),

        IteratorOutput => pointer("bpf_iter_meta.seq"),
        SocketCreateProtocol => Lookup::Parameter { of: "bpf_lsm_socket_create", name: "protocol" },
    }
}
