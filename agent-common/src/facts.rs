//! What the programs need to know about the running kernel. The agent looks each fact up in
//! the kernel's BTF and writes it into the programs' code, so one object fits every kernel.

/// The value of a fact that the running kernel doesn't have.
pub const MISSING: u32 = 0x7fff_ffff;

/// A program asks for a fact by moving this number plus the fact's into a register, and the agent
/// puts the value in its place. If the fact is missing, the move becomes a call to the helper of that
/// number. No such helper exists, so the verifier refuses only the programs that reach the call, and
/// its log tells which fact it was.
pub const MISSING_FACT_HELPER: u32 = 0x0bad_0000;

/// A program reads a member by a load whose offset is the fact's number less this, which no other
/// load has. The agent puts the member's offset in its place, or else makes it that call.
pub const FIELD_BIAS: u32 = 0x7abc;

/// How to find a fact's value in BTF.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Lookup {
    /// The offset of `struct.member.member`, which must be at least `size` bytes long.
    /// `old|new` accepts either name for a member, and `path or path` either path.
    Member { path: &'static str, size: u32 },
    /// The value of an enumerator.
    Enumerator { of: &'static str, name: &'static str },
    /// The size of a struct.
    SizeOf(&'static str),
    /// The id of a struct's type.
    Struct(&'static str),
    /// The id of a function that the kernel offers to programs. A program calls it as the helper with
    /// this fact's number, and the agent redirects the call. If it is missing, the call returns its
    /// first argument.
    Function(&'static str),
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
    /// An offset, a size, a constant or a type id of the running kernel.
    Fact: Lookup {
        TaskFlags => member("task_struct.flags", 4),
        // Only x86-64 has the first, and only arm64 the second.
        TaskStatus => member("task_struct.thread_info.status", 4),
        RegistersCallNumber => member("pt_regs.syscallno", 4),
        TaskFiles => pointer("task_struct.files"),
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
        CredSuid => member("cred.suid.val", 4),
        CredSgid => member("cred.sgid.val", 4),
        CredFsuid => member("cred.fsuid.val", 4),
        CredFsgid => member("cred.fsgid.val", 4),
        CredBound => member("cred.cap_bset", 8),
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

        UserNamespaceLevel => member("user_namespace.level", 4),
        UserNamespaceParent => pointer("user_namespace.parent"),
        UserNamespaceOwner => member("user_namespace.owner.val", 4),

        UserNamespaceUids => member("user_namespace.uid_map.extent", 8),
        MountNamespaceUsers => pointer("mnt_namespace.user_ns"),
        TaskTraced => member("task_struct.ptrace", 4),
        InodeAcl => pointer("inode.i_acl"),
        InodeUid => member("inode.i_uid.val", 4),
        InodeGid => member("inode.i_gid.val", 4),

        UtsNodeName => member("uts_namespace.name.nodename", 65),
        NamespaceRootMount => pointer("mnt_namespace.root"),

        SignalPids => embedded("signal_struct.pids"),
        GroupPidType => enumerator("pid_type", "PIDTYPE_PGID"),
        SessionPidType => enumerator("pid_type", "PIDTYPE_SID"),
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
        NodeParent => pointer("kernfs_node.parent|__parent"),
        NodeName => pointer("kernfs_node.name"),

        MmExeFile => pointer("mm_struct.exe_file"),
        MmArgStart => member("mm_struct.arg_start", 8),
        MmArgEnd => member("mm_struct.arg_end", 8),
        MmEnvStart => member("mm_struct.env_start", 8),
        MmEnvEnd => member("mm_struct.env_end", 8),
        AreaStart => member("vm_area_struct.vm_start", 8),
        AreaEnd => member("vm_area_struct.vm_end", 8),
        AreaFile => pointer("vm_area_struct.vm_file"),
        BinprmFile => pointer("linux_binprm.file"),
        BinprmFilename => pointer("linux_binprm.filename"),
        BinprmInterpreter => pointer("linux_binprm.interp"),
        BinprmArgc => member("linux_binprm.argc", 4),
        BinprmBuffer => member("linux_binprm.buf", crate::fingerprint::BYTES as u32),

        FsWorkingDirectory => embedded("fs_struct.pwd"),
        FilePath => embedded("file.f_path"),
        FileMode => member("file.f_mode", 4),
        FileInode => pointer("file.f_inode"),
        InodeMode => member("inode.i_mode", 2),
        FileFlags => member("file.f_flags", 4),
        FilePrivate => pointer("file.private_data"),
        FileOperations => pointer("file.f_op"),
        OperationsIterate => pointer("file_operations.iterate_shared"),
        FilesTable => pointer("files_struct.fdt"),
        FilesArray => embedded("files_struct.fd_array"),
        TableOpen => pointer("fdtable.open_fds"),
        TableSize => member("fdtable.max_fds", 4),
        TableFiles => pointer("fdtable.fd"),
        InodeNumber => member("inode.i_ino", 8),
        InodeLinks => member("inode.i_nlink", 4),
        InodeSize => member("inode.i_size", 8),
        InodeSuperblock => pointer("inode.i_sb"),
        InodeModifiedSeconds => member("inode.i_mtime_sec or inode.i_mtime|__i_mtime.tv_sec", 8),
        InodeModifiedNanoseconds => member("inode.i_mtime_nsec or inode.i_mtime|__i_mtime.tv_nsec", 4),
        InodeChangedSeconds => member("inode.i_ctime_sec or inode.i_ctime|__i_ctime.tv_sec", 8),
        InodeChangedNanoseconds => member("inode.i_ctime_nsec or inode.i_ctime|__i_ctime.tv_nsec", 4),
        InodeFlags => member("inode.i_flags", 4),
        AttributeFlags => member("fileattr.flags or file_kattr.flags", 4),
        KiocbFile => pointer("kiocb.ki_filp"),
        InodeGeneration => member("inode.i_generation", 4),
        SuperblockBlockDevice => pointer("super_block.s_bdev"),
        BlockDeviceDisk => pointer("block_device.bd_disk"),
        DiskSequence => member("gendisk.diskseq", 8),
        InodeStructSize => Lookup::SizeOf("inode"),
        SuperblockDevice => member("super_block.s_dev", 4),
        SuperblockMagic => member("super_block.s_magic", 8),
        SuperblockId => member("super_block.s_id", 16),
        SuperblockType => pointer("super_block.s_type"),
        FilesystemName => pointer("file_system_type.name"),
        DentryInode => pointer("dentry.d_inode"),
        DentrySuperblock => pointer("dentry.d_sb"),
        VfsRoot => pointer("vfsmount.mnt_root"),
        VfsSuperblock => pointer("vfsmount.mnt_sb"),
        MountSource => pointer("mount.mnt_devname"),
        MountOwner => pointer("mount.mnt_ns"),
        MountFirstChild => pointer("mount.mnt_mounts.next"),
        MountLastChild => pointer("mount.mnt_mounts.prev"),
        MountSibling => embedded("mount.mnt_child"),
        MountPeerGroup => member("mount.mnt_group_id", 4),
        SuperblockMounts => embedded("super_block.s_mounts"),
        SuperblockNewestMount => pointer("super_block.s_mounts.prev or super_block.s_mounts"),
        MountOlder => pointer("mount.mnt_instance.prev or mount.mnt_next_for_sb"),
        MountInstance => embedded("mount.mnt_instance"),
        MountNamespaceCommon => embedded("mnt_namespace.ns"),
        InodePrivate => pointer("inode.i_private"),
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
        SockRemoteIp4 => member("sock.__sk_common.skc_daddr", 4),
        SockRemoteIp6 => member("sock.__sk_common.skc_v6_daddr", 16),
        SockRemotePort => member("sock.__sk_common.skc_dport", 2),
        SockMaxBacklog => member("sock.sk_max_ack_backlog", 4),
        SocketState => member("socket.state", 4),
        SocketType => member("socket.type", 2),
        SocketFile => pointer("socket.file"),
        SockLocalPort => member("inet_sock.inet_sport", 2),
        SockRouteIp4 => member("inet_sock.cork.fl.u.ip4.saddr", 4),

        MessageName => pointer("msghdr.msg_name"),
        MessageKind => member("msghdr.msg_iter.iter_type", 1),
        MessageOffset => member("msghdr.msg_iter.iov_offset", 8),
        MessageBuffer => pointer("msghdr.msg_iter.ubuf"),
        MessageVector => pointer("msghdr.msg_iter.iov|__iov"),
        MessageCount => member("msghdr.msg_iter.count", 8),
        MessageRequest => pointer("msghdr.msg_iocb"),
        RequestAddress => member("io_rw.addr", 8),
        KindPages => enumerator("iter_type", "ITER_BVEC"),
        KindBuffer => enumerator("iter_type", "ITER_UBUF"),
        KindVector => enumerator("iter_type", "ITER_IOVEC"),
        PacketHead => pointer("sk_buff.head"),
        PacketInterface => member("sk_buff.skb_iif", 4),
        PacketNetwork => member("sk_buff.network_header", 2),
        PacketTransport => member("sk_buff.transport_header", 2),
        DropNoSocket => enumerator("skb_drop_reason", "SKB_DROP_REASON_NO_SOCKET"),

        HelperPath => pointer("subprocess_info.path"),
        HelperArgs => pointer("subprocess_info.argv"),
        DeviceType => pointer("device.type"),
        DeviceName => pointer("device.kobj.name"),
        DeviceTypeName => pointer("device_type.name"),

        TaskRealCred => pointer("task_struct.real_cred"),
        TaskPersonality => member("task_struct.personality", 4),
        VfsFlags => member("vfsmount.mnt_flags", 4),
        SuperblockInternalFlags => member("super_block.s_iflags", 4),
        TaskUring => pointer("task_struct.io_uring"),
        CredEffective => member("cred.cap_effective", 8),
        FsRoot => embedded("fs_struct.root"),
        SuperblockPrivate => pointer("super_block.s_fs_info"),
        FilesystemFlags => member("file_system_type.fs_flags", 4),
        CssSerial => member("cgroup_subsys_state.serial_nr", 8),
        CgroupSerial => member("cgroup.self.serial_nr", 8),
        CgroupLevel => member("cgroup.level", 4),
        CgroupAncestors => embedded("cgroup.ancestors"),
        SockType => member("sock.sk_type", 2),
        UnixPath => embedded("unix_sock.path"),
        UnixAddress => pointer("unix_sock.addr"),
        UnixAddressLength => member("unix_address.len", 4),
        UnixAddressName => embedded("unix_address.name"),
        MessageFlags => member("msghdr.msg_flags", 4),
        NameText => pointer("qstr.name"),
        MessageControl => pointer("msghdr.msg_control"),
        MessageControlLength => member("msghdr.msg_controllen", 8),
        SockPortNumber => member("sock.__sk_common.skc_num", 2),
        SockState => member("sock.__sk_common.skc_state", 1),
        SuperblockFlags => member("super_block.s_flags", 8),
        NodePrivate => pointer("kernfs_node.priv"),
        FilesUsers => member("files_struct.count.counter", 4),
        TaskWorker => pointer("task_struct.worker_private"),
        WorkerWork => pointer("io_worker.cur_work"),
        RequestWork => embedded("io_kiocb.work"),
        RequestOpcode => member("io_kiocb.opcode", 1),
        RequestCred => pointer("io_kiocb.creds"),
        KiocbFlags => member("kiocb.ki_flags", 4),
        SyncMode => member("io_sync.mode", 4),

        InodeWriters => member("inode.i_writecount.counter", 4),
        InodeReaders => member("inode.i_readcount.counter", 4),
        FileMapping => pointer("file.f_mapping"),
        MappingHost => pointer("address_space.host"),
        AttributesValid => member("iattr.ia_valid", 4),
        MountId => member("mount.mnt_id", 4),

        BackingUserPath => embedded("backing_file.user_path"),

        SockNet => pointer("sock.__sk_common.skc_net.net"),
        NetDevices => embedded("net.dev_base_head"),
        NetDeviceLink => embedded("net_device.dev_list"),
        NetDeviceIp4 => pointer("net_device.ip_ptr"),
        NetDeviceIp6 => pointer("net_device.ip6_ptr"),
        Ip4Addresses => pointer("in_device.ifa_list"),
        Ip4AddressNext => pointer("in_ifaddr.ifa_next"),
        Ip4AddressLocal => member("in_ifaddr.ifa_local", 4),
        Ip6Addresses => embedded("inet6_dev.addr_list"),
        Ip6AddressLink => embedded("inet6_ifaddr.if_list"),
        Ip6AddressLocal => member("inet6_ifaddr.addr", 16),

        ModuleName => member("module.name", 56),
        ReadingModule => enumerator("kernel_read_file_id", "READING_MODULE"),
        ReadingCompressedModule => enumerator("kernel_read_file_id", "READING_MODULE_COMPRESSED"),
        LoadingModule => enumerator("kernel_load_data_id", "LOADING_MODULE"),

        Cast => Lookup::Function("bpf_rdonly_cast"),
        BinprmStruct => Lookup::Struct("linux_binprm"),
        DentryStruct => Lookup::Struct("dentry"),
        FileStruct => Lookup::Struct("file"),
        FilesStruct => Lookup::Struct("files_struct"),
        MountStruct => Lookup::Struct("mount"),
        SocketStruct => Lookup::Struct("socket"),
        TaskStruct => Lookup::Struct("task_struct"),
        // Any struct that starts with an 8-byte integer would do.
        WordStruct => Lookup::Struct("timespec64"),

        IteratorOutput => pointer("bpf_iter_meta.seq"),
        SocketCreateProtocol => Lookup::Parameter { of: "bpf_lsm_socket_create", name: "protocol" },
    }
}
