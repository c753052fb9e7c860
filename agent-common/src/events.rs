//! The one table of the kinds of record, each with its payload and its hooks.
//!
//! A row holds:
//!
//! - The kind's number, which is in its records' headers. A new kind takes the next free one. The
//!   compiler refuses a number that is taken, and one that leaves a gap.
//! - `spec`: its name, its priority and when it is shown. `kind.rs` has the words for those.
//! - `payload`: the struct that follows the record's head. With fields, the row declares it.
//!   Without, it names a shared one in `payloads.rs`.
//! - `hooks`: the name, site, arguments and role of each. `hooks.rs` has the words for those. Hooks
//!   are attached and listed in the order of this table.

/// Calls a macro with the whole table of kinds, so that whatever it generates covers every kind.
///
/// A row has the form `#[doc] Name = number { spec: .., payload: .., hooks: { .. }, }`.
#[macro_export]
#[rustfmt::skip]
macro_rules! with_kinds {
    ($callback:ident) => {
        $callback! {
            /// A process is forked. The record is a [`Fork`](crate::records::Fork).
            Fork = 36 {
                spec: kind("fork", Lifecycle, Never),
                payload: NoPayload,
                hooks: {
                    Fork => hook("fork", FORK, &["child|p"], Tracking),
                },
            }

            /// A process runs a program. Texts: the executable's path, the arguments, the invoked
            /// name, the environment, the working directory.
            Exec = 0 {
                spec: kind("exec", Critical, ByDefault),
                payload: Exec {
                    /// Used if the fork's record was lost.
                    origin: Origin,
                    args_count: u32,
                    args_bytes: u32,
                    file: FileId,
                    traits: u64,
                    /// The file's [`identity`](FileCall::identity).
                    identity: u64,
                    /// The [`fingerprint`](crate::fingerprint) of its content.
                    fingerprint: u64,
                    account: Account,
                    stdin: Stream,
                    stdout: Stream,
                    socket: HeldSocket,
                },
                hooks: {
                    Exec => hook("exec", EXEC, &["bprm"], Tracking),
                },
            }

            /// A process's last thread exits.
            Exit = 2 {
                spec: kind("exit", Lifecycle, OnRequest),
                payload: Exit {
                    /// As `wait(2)` encodes it.
                    status: u64,
                },
                hooks: {
                    Exit => hook("exit", probed("sched_process_exit", "taskstats_exit|acct_collect"), &[], Tracking),
                },
            }

            /// An exec is about to hand a file to an interpreter. The record is a
            /// [`Script`](crate::records::Script).
            Script = 37 {
                spec: kind("script", Critical, Never),
                payload: NoPayload,
                hooks: {
                    Script => hook("script", security("bprm_check_security", "security_bprm_check"), &["bprm"], Detail),
                },
            }

            /// An exec fails. Texts: the name, the arguments.
            ExecFailure = 1 {
                spec: kind("exec_failure", Bulk, ByDefault),
                payload: Returned,
                hooks: {
                    ExecFailure => hook("exec_failure", Return("native_sys_execve"), &[], Source),
                    ExecAtFailure => hook("execat_failure", Return("native_sys_execveat"), &[], Source),
                    Exec32Failure => hook("exec32_failure", Return("legacy_sys_execve"), &[], SourceIfPresent),
                    ExecAt32Failure => hook("execat32_failure", Return("legacy_sys_execveat"), &[], SourceIfPresent),
                },
            }

            /// A socket connects.
            Connect = 3 {
                spec: kind("connect", Bulk, ByDefault),
                payload: SocketCall,
                hooks: {
                    Connect => hook("connect", security("socket_connect", "security_socket_connect"), &["sock", "address", "addrlen"], Source),
                    ConnectResult => hook("connect_result", Return("__sys_connect_file"), &[], Detail),
                    ConnectSyscall => hook("connect_syscall", Return("__sys_connect|sys_connect"), &[], Detail),
                },
            }

            /// An IP socket is bound.
            Bind = 4 {
                spec: kind("bind", Bulk, ByDefault),
                payload: SocketCall,
                hooks: {
                    Bind => hook("bind", security("socket_bind", "security_socket_bind"), &["sock", "address", "addrlen"], Source),
                    BindResult => hook("bind_result", Return("__sys_bind|sys_bind"), &[], Detail),
                    BindUring => hook("bind_uring", Return("__sys_bind_socket"), &[], DetailIfPresent),
                },
            }

            /// An IP socket starts to listen.
            Listen = 5 {
                spec: kind("listen", Bulk, ByDefault),
                payload: SocketEnds,
                hooks: {
                    Listen => hook("listen", security("socket_listen", "security_socket_listen"), &["sock"], Source),
                    ListenResult => hook("listen_result", Return("__sys_listen|sys_listen"), &[], Detail),
                    ListenUring => hook("listen_uring", Return("__sys_listen_socket"), &[], DetailIfPresent),
                },
            }

            /// An IP connection is accepted.
            Accept = 6 {
                spec: kind("accept", Bulk, OnRequest),
                payload: Accepted {
                    /// Of the new connection, or on failure of the socket that was called on.
                    ends: SocketEnds,
                    /// Zero on success, else a negated errno.
                    value: i64,
                },
                hooks: {
                    Accept => hook("accept", Return("do_accept"), &[], Source),
                    AcceptFailure => hook("accept_failure", Return("__sys_accept4|sys_accept4 sys_accept"), &[], Source),
                },
            }

            /// A process receives a DNS answer. Text: the bytes that it read.
            Dns = 7 {
                spec: kind("dns", Bulk, ByDefault),
                payload: SocketEnds,
                hooks: {
                    Dns => hook("dns", Return("inet_recvmsg"), &["sock", "msg", "flags", "size"], Source),
                    DnsReceive => hook("dns_receive", Entry("inet_recvmsg"), &["sock", "msg", "flags", "size"], Source),
                    Dns6 => hook("dns6", Return("inet6_recvmsg"), &["sock", "msg", "flags", "size"], SourceIfPresent),
                    Dns6Receive => hook("dns6_receive", Entry("inet6_recvmsg"), &["sock", "msg", "flags", "size"], SourceIfPresent),
                },
            }

            /// One source has tried many closed ports. No process causes it.
            PortScan = 8 {
                spec: kind("port_scan", Bulk, OnRequest),
                payload: Scan {
                    /// Those of the packet that made it a scan.
                    ends: SocketEnds,
                    tcp_flags: u64,
                },
                hooks: {
                    PortScan => hook("port_scan", Tracepoint("kfree_skb"), &["skb", "reason"], Source),
                },
            }

            /// A watched file is opened.
            FileOpen = 10 {
                spec: kind("file_open", Bulk, OnRequest),
                payload: FileCall,
                hooks: {
                    FileOpen => hook("file_open", security("file_open", "security_file_open"), &["file"], Source),
                },
            }

            /// A file is created.
            FileCreate = 9 {
                spec: kind("file_create", Bulk, ByDefault),
                payload: FileCall,
                hooks: {
                    FileCreate => hook("file_create", security("file_open", "security_file_open"), &["file"], Source),
                    Mknod => hook("mknod", security("path_mknod", "security_path_mknod"), &["dir", "dentry", "mode"], Source),
                    MknodResult => hook("mknod_result", Return("do_mknodat|filename_mknodat|sys_mknodat sys_mknod"), &[], Detail),
                },
            }

            /// A file is unlinked.
            FileUnlink = 12 {
                spec: kind("file_unlink", Bulk, OnRequest),
                payload: FileCall,
                hooks: {
                    FileUnlink => hook("file_unlink", security("path_unlink", "security_path_unlink"), &["dir", "dentry"], Source),
                    UnlinkResult => hook("unlink_result", Return("do_unlinkat|filename_unlinkat|sys_unlinkat sys_unlink"), &[], Detail),
                },
            }

            /// A watched file is written. Second text: the start of the data.
            FileWrite = 11 {
                spec: kind("file_write", Bulk, OnRequest),
                payload: FileCall,
                hooks: {
                    FileWrite => hook("file_write", security("file_permission", "security_file_permission"), &["file", "mask"], Source),
                },
            }

            /// A file is renamed. Second text: the old path.
            FileRename = 13 {
                spec: kind("file_rename", Bulk, ByDefault),
                payload: FileCall,
                hooks: {
                    FileRename => hook("file_rename", security("path_rename", "security_path_rename"), &["old_dir", "old_dentry", "new_dir", "new_dentry", "flags"], Source),
                    RenameResult => hook("rename_result", Return("do_renameat2|filename_renameat2|sys_renameat2 sys_renameat sys_rename"), &[], Detail),
                },
            }

            /// A hard link is made. Second text: the existing path.
            FileLink = 14 {
                spec: kind("file_link", Bulk, ByDefault),
                payload: FileCall,
                hooks: {
                    FileLink => hook("file_link", security("path_link", "security_path_link"), &["old_dentry", "new_dir", "new_dentry"], Source),
                    LinkResult => hook("link_result", Return("do_linkat|filename_linkat|sys_linkat sys_link"), &[], Detail),
                },
            }

            /// A symlink is made. Second text: its content.
            FileSymlink = 15 {
                spec: kind("file_symlink", Bulk, ByDefault),
                payload: FileCall,
                hooks: {
                    FileSymlink => hook("file_symlink", security("path_symlink", "security_path_symlink"), &["dir", "dentry", "old_name"], Source),
                    SymlinkResult => hook("symlink_result", Return("do_symlinkat|filename_symlinkat|sys_symlinkat sys_symlink"), &[], Detail),
                },
            }

            /// A directory is removed.
            FileRmdir = 16 {
                spec: kind("file_rmdir", Bulk, OnRequest),
                payload: FileCall,
                hooks: {
                    FileRmdir => hook("file_rmdir", security("path_rmdir", "security_path_rmdir"), &["dir", "dentry"], Source),
                    RmdirResult => hook("rmdir_result", Return("do_rmdir|filename_rmdir|sys_unlinkat sys_rmdir"), &[], Detail),
                },
            }

            /// A file's mode is changed.
            FileChmod = 17 {
                spec: kind("file_chmod", Bulk, OnRequest),
                payload: FileCall,
                hooks: {
                    FileChmod => hook("file_chmod", security("path_chmod", "security_path_chmod"), &["path", "mode"], Source),
                    ChmodResult => hook("chmod_result", Return("chmod_common|sys_fchmodat sys_fchmodat2 sys_fchmod sys_chmod"), &[], Detail),
                },
            }

            /// A file's owner is changed.
            FileChown = 18 {
                spec: kind("file_chown", Bulk, OnRequest),
                payload: FileCall,
                hooks: {
                    FileChown => hook("file_chown", security("path_chown", "security_path_chown"), &["path", "uid", "gid"], Source),
                    ChownResult => hook("chown_result", Return("chown_common|sys_fchownat sys_fchown sys_chown sys_lchown"), &[], Detail),
                },
            }

            /// A file is truncated.
            FileTruncate = 19 {
                spec: kind("file_truncate", Bulk, OnRequest),
                payload: FileCall,
                hooks: {
                    FileTruncate => hook("file_truncate", security("path_truncate", "security_path_truncate"), &["path"], Source),
                    TruncateResult => hook("truncate_result", Return("do_truncate|notify_change"), &[], Detail),
                    Ftruncate => hook("ftruncate", security("file_truncate", "security_file_truncate"), &["file"], SourceIfPresent),
                },
            }

            /// A process reaches into another's memory or descriptors.
            Ptrace = 20 {
                spec: kind("ptrace", Bulk, ByDefault),
                payload: ProcessAccess {
                    target: Target,
                    method: u32,
                    /// For `ptrace(2)`.
                    request: u32,
                    /// For a write through `ptrace(2)`.
                    address: u64,
                    data: u64,
                },
                hooks: {
                    Ptrace => hook("ptrace", security("ptrace_access_check", "security_ptrace_access_check"), &["child", "mode"], Source),
                    PtraceResult => hook("ptrace_result", Return("security_ptrace_access_check"), &[], Detail),
                    PtracePoke => hook("ptrace_poke", Entry("arch_ptrace compat_arch_ptrace|ptrace_request compat_ptrace_request"), &["child", "request", "addr", "data"], Source),
                },
            }

            /// A process's user or group ids change.
            CredentialChange = 21 {
                spec: kind("credential_change", Bulk, ByDefault),
                payload: Credentials,
                hooks: {
                    CredentialChange => hook("credential_change", Entry("commit_creds"), &["new"], Source),
                },
            }

            /// A program starts as root, though its parent or grandparent can't be root.
            PrivilegeEscalation = 22 {
                spec: kind("privilege_escalation", Critical, ByDefault),
                payload: Credentials,
                hooks: {
                    PrivilegeEscalation => hook("privilege_escalation", EXEC, &[], Source),
                },
            }

            /// A process starts a session.
            Setsid = 23 {
                spec: kind("setsid", Bulk, ByDefault),
                payload: Returned,
                hooks: {
                    Setsid => hook("setsid", Return("ksys_setsid|sys_setsid|__do_sys_setsid"), &[], Source),
                },
            }

            /// A thread's `comm` is changed. The target still has its old name.
            ProcessRename = 24 {
                spec: kind("process_rename", Bulk, ByDefault),
                payload: Rename {
                    target: Target,
                    name: [u64; 2],
                },
                hooks: {
                    ProcessRename => hook("process_rename", probed("task_rename", "__set_task_comm"), &["task|tsk", "comm|buf"], Source),
                },
            }

            /// A memfd is made. Text: its path, or on failure the name that was asked for.
            MemfdCreate = 25 {
                spec: kind("memfd_create", Bulk, ByDefault),
                payload: Returned,
                hooks: {
                    MemfdCreate => hook("memfd_create", Return("native_sys_memfd_create"), &[], Source),
                    MemfdCreate32 => hook("memfd_create32", Return("legacy_sys_memfd_create"), &[], SourceIfPresent),
                },
            }

            /// Memory is made executable. Text: the mapped file's path, or nothing.
            Mprotect = 26 {
                spec: kind("mprotect", Bulk, OnRequest),
                payload: Protection {
                    start: u64,
                    end: u64,
                    protection: u64,
                },
                hooks: {
                    Mprotect => hook("mprotect", security("file_mprotect", "security_file_mprotect"), &["vma", "prot"], Source),
                    MprotectResult => hook("mprotect_result", Return("do_mprotect_pkey|sys_mprotect sys_pkey_mprotect"), &[], Detail),
                },
            }

            /// A signal is sent.
            Kill = 27 {
                spec: kind("kill", Bulk, OnRequest),
                payload: Kill {
                    target: Target,
                    signal: u64,
                },
                hooks: {
                    Kill => hook("kill", security("task_kill", "security_task_kill"), &["p", "sig"], Source),
                },
            }

            /// A thread sleeps.
            Nanosleep = 28 {
                spec: kind("nanosleep", Bulk, OnRequest),
                payload: Sleep {
                    nanoseconds: u64,
                    /// Non-zero if that is a time to wake at.
                    is_absolute: u64,
                },
                hooks: {
                    Nanosleep => hook("nanosleep", Entry("hrtimer_nanosleep"), &["rqtp", "mode"], Source),
                },
            }

            /// A mount is made, moved or changed. Texts: the mount point's path, the source, the
            /// filesystem's type. For `mount_setattr`, the first is a directory, and the second the
            /// mount point's name from there.
            Mount = 29 {
                spec: kind("mount", Bulk, ByDefault),
                payload: Mount {
                    /// For the new API, those that make `mount(2)` do the same.
                    flags: u32,
                    /// If the call has returned: zero on success, else a negated errno.
                    value: i32,
                    /// Of the mount point, or zero.
                    mode: u32,
                    call: u16,
                    traits: u16,
                },
                hooks: {
                    Mount => hook("mount", security("sb_mount", "security_sb_mount"), &["dev_name", "path", "type", "flags"], Source),
                    MountResult => hook("mount_result", Return("sys_mount"), &[], Detail),
                    MoveMount => hook("move_mount", security("move_mount", "security_move_mount"), &["from_path", "to_path"], Source),
                    MoveMountResult => hook("move_mount_result", Return("sys_move_mount"), &[], Detail),
                    OpenTree => hook("open_tree", Return("sys_open_tree sys_open_tree_attr"), &[], Source),
                    Fsmount => hook("fsmount", Return("sys_fsmount"), &[], Source),
                    MountSetattr => hook("mount_setattr", Return("sys_mount_setattr"), &[], Source),
                },
            }

            /// A process calls `unshare` or `setns`.
            NamespaceChange = 30 {
                spec: kind("namespace_change", Bulk, ByDefault),
                payload: NamespaceChange {
                    returned: Returned,
                    is_setns: u64,
                },
                hooks: {
                    Unshare => hook("unshare", Return("ksys_unshare|sys_unshare"), &[], Source),
                    Setns => hook("setns", Return("native_sys_setns"), &[], Source),
                    Setns32 => hook("setns32", Return("legacy_sys_setns"), &[], SourceIfPresent),
                },
            }

            /// A BPF program is loaded.
            BpfLoad = 32 {
                spec: kind("bpf_load", Bulk, ByDefault),
                payload: BpfLoad {
                    name: [u64; 2],
                    program_type: u32,
                    instructions: u32,
                },
                hooks: {
                    BpfLoad => hook("bpf_load", security("bpf", "security_bpf"), &["cmd", "attr"], Source),
                    BpfLoadResult => hook("bpf_load_result", Return("bpf_prog_load|sys_bpf"), &[], Detail),
                },
            }

            /// The kernel starts a helper program. Texts: the program, its arguments.
            UsermodeHelper = 33 {
                spec: kind("usermode_helper", Bulk, ByDefault),
                payload: Helper {
                    wait: u64,
                },
                hooks: {
                    UsermodeHelper => hook("usermode_helper", Entry("call_usermodehelper_exec"), &["sub_info", "wait"], Source),
                },
            }

            /// A USB device is added or removed. Text: its name, as in `1-2`.
            Usb = 34 {
                spec: kind("usb", Critical, ByDefault),
                payload: Usb {
                    is_added: u64,
                },
                hooks: {
                    UsbAdd => hook("usb_add", Entry("bus_probe_device"), &["dev"], Source),
                    UsbRemove => hook("usb_remove", Entry("bus_remove_device"), &["dev"], Source),
                },
            }

            /// A kernel module is loaded. Text: the path, if it comes from a file.
            ModuleLoad = 31 {
                spec: kind("module_load", Critical, ByDefault),
                payload: ModuleLoad {
                    from_file: u64,
                    file: FileId,
                },
                hooks: {
                    ModuleFile => hook("module_file", security("kernel_read_file", "security_kernel_read_file"), &["file", "id"], Source),
                    ModuleData => hook("module_data", security("kernel_load_data", "security_kernel_load_data"), &["id"], Source),
                    ModuleName => hook("module_name", Tracepoint("module_load"), &["mod"], Detail),
                    ModuleResult => hook("module_result", Return("sys_finit_module sys_init_module"), &[], Detail),
                },
            }

            /// The name of the module that a thread is loading. The record is a
            /// [`ModuleName`](crate::records::ModuleName).
            ModuleName = 41 {
                spec: kind("module_name", Critical, Never),
                payload: NoPayload,
                hooks: {},
            }

            /// The agent's own checks have found a sign of a rootkit. A module's load prompts them.
            Rootkit = 35 {
                spec: kind("rootkit", Critical, ByDefault),
                payload: NoPayload,
                hooks: {},
            }

            /// A path gets an id. The record is an [`Announcement`](crate::records::Announcement).
            Place = 38 {
                spec: kind("place", Critical, Never),
                payload: NoPayload,
                hooks: {},
            }

            /// A cgroup gets an id. The record is an
            /// [`Announcement`](crate::records::Announcement).
            Cgroup = 39 {
                spec: kind("cgroup", Critical, Never),
                payload: NoPayload,
                hooks: {},
            }

            /// A call whose event was sent has returned. The record is an
            /// [`Outcome`](crate::records::Outcome).
            Result = 40 {
                spec: kind("result", Critical, Never),
                payload: NoPayload,
                hooks: {},
            }

            /// A policy is violated. Texts: the policy's label, the rule's name, the access's text,
            /// its path, and an old path.
            Violation = 42 {
                spec: kind("violation", Denial, Never),
                payload: Violation {
                    key: Key,
                    /// The set of accesses that are missing from an allow-list.
                    unlisted: u32,
                    hook: u16,
                    access: u8,
                    /// Bits of [`violation`].
                    flags: u8,
                },
                hooks: {
                    EnforceFork => enforcing("enforce_fork", FORK, &["child|p"], &[]),
                    EnforceOpen => enforcing("enforce_open", security("file_open", "security_file_open"), &["file"], &[A::Read, A::Write, A::Append, A::AppendToNew, A::OpenBlockDevice, A::LeaveCgroup]),
                    EnforceMknod => enforcing("enforce_mknod", security("path_mknod", "security_path_mknod"), &["dir", "dentry"], &[A::Create]),
                    EnforceMkdir => enforcing("enforce_mkdir", security("path_mkdir", "security_path_mkdir"), &["dir", "dentry"], &[A::Write]),
                    EnforceSymlink => enforcing("enforce_symlink", security("path_symlink", "security_path_symlink"), &["dir", "dentry"], &[A::Write]),
                    EnforceUnlink => enforcing("enforce_unlink", security("path_unlink", "security_path_unlink"), &["dir", "dentry"], &[A::Write]),
                    EnforceRmdir => enforcing("enforce_rmdir", security("path_rmdir", "security_path_rmdir"), &["dir", "dentry"], &[A::Write]),
                    EnforceLink => enforcing("enforce_link", security("path_link", "security_path_link"), &["new_dir", "new_dentry", "old_dentry"], &[A::Write, A::MoveFile]),
                    EnforceRename => enforcing("enforce_rename", security("path_rename", "security_path_rename"), &["new_dir", "new_dentry", "old_dentry", "flags"], &[A::Write, A::MoveFile, A::MoveFolder, A::MoveFolderIn]),
                    EnforceTruncate => enforcing("enforce_truncate", security("path_truncate", "security_path_truncate"), &["path"], &[A::Write]),
                    EnforceFtruncate => hook("enforce_ftruncate", security("file_truncate", "security_file_truncate"), &["file"], EnforcingIfPresent(A::Write.bit())),
                    EnforceChmod => enforcing("enforce_chmod", security("path_chmod", "security_path_chmod"), &["path", "mode"], &[A::Write, A::ChmodExecutable, A::ChmodSetId]),
                    EnforceChown => enforcing("enforce_chown", security("path_chown", "security_path_chown"), &["path"], &[A::Write]),
                    EnforceTimes => enforcing("enforce_times", security("inode_setattr", "security_inode_setattr"), &["dentry", "attr"], &[A::Write]),
                    EnforceSetXattr => enforcing("enforce_setxattr", security("inode_setxattr", "security_inode_setxattr"), &["dentry"], &[A::Write]),
                    EnforceRemoveXattr => enforcing("enforce_removexattr", security("inode_removexattr", "security_inode_removexattr"), &["dentry"], &[A::Write]),
                    EnforceSetAcl => hook("enforce_set_acl", security("inode_set_acl", "security_inode_set_acl"), &["dentry"], EnforcingIfPresent(A::Write.bit())),
                    EnforceRemoveAcl => hook("enforce_remove_acl", security("inode_remove_acl", "security_inode_remove_acl"), &["dentry"], EnforcingIfPresent(A::Write.bit())),
                    EnforceFileSetattr => hook("enforce_file_setattr", security("inode_file_setattr", "security_inode_file_setattr"), &["dentry"], EnforcingIfPresent(A::Write.bit())),
                    EnforceIoctl => enforcing("enforce_ioctl", security("file_ioctl", "security_file_ioctl"), &["file", "cmd"], &[A::Write]),
                    EnforceIoctl32 => hook("enforce_ioctl32", security("file_ioctl_compat", "security_file_ioctl_compat"), &["file", "cmd"], EnforcingIfPresent(A::Write.bit())),
                    EnforceReceive => enforcing("enforce_receive", security("file_receive", "security_file_receive"), &["file"], &[A::Read, A::Write, A::Append, A::OpenBlockDevice]),
                    EnforceMap => enforcing("enforce_map", security("mmap_file", "security_mmap_file"), &["file", "prot", "flags"], &[A::Write, A::MapExecutable, A::Unsigned, A::Drift]),
                    EnforceProtect => enforcing("enforce_protect", security("file_mprotect", "security_file_mprotect"), &["vma", "prot"], &[A::Unsigned, A::Drift]),
                    EnforceFcntl => enforcing("enforce_fcntl", security("file_fcntl", "security_file_fcntl"), &["file", "cmd", "arg"], &[A::StopAppending]),
                    EnforceOverwrite => hook("enforce_overwrite", security("file_permission", "security_file_permission"), &["file", "mask"], Enforcing(HAS_APPEND_ONLY)),
                    EnforceExec => enforcing("enforce_exec", security("bprm_check_security", "security_bprm_check"), &["bprm"], &[]),
                    EnforceSocket => enforcing("enforce_socket", security("socket_create", "security_socket_create"), &["family", "type", "protocol", "kern"], &[A::Socket]),
                    EnforceConnect => enforcing("enforce_connect", security("socket_connect", "security_socket_connect"), &["sock", "address"], &[A::Connect, A::ConnectToSelf]),
                    EnforceSend => enforcing("enforce_send", security("socket_sendmsg", "security_socket_sendmsg"), &["sock", "msg"], &[A::Connect, A::ConnectToSelf]),
                    EnforceBind => enforcing("enforce_bind", security("socket_bind", "security_socket_bind"), &["sock", "address"], &[A::Bind]),
                    EnforceListen => enforcing("enforce_listen", security("socket_listen", "security_socket_listen"), &["sock"], &[A::Bind]),
                    EnforceSctp => enforcing("enforce_sctp", security("sctp_bind_connect", "security_sctp_bind_connect"), &["sk", "optname", "address", "addrlen"], &[A::Connect, A::ConnectToSelf, A::Bind]),
                    EnforceUnixConnect => enforcing("enforce_unix_connect", security("unix_stream_connect", "security_unix_stream_connect"), &["other"], &[A::UnixPath, A::UnixName]),
                    EnforceUnixSend => enforcing("enforce_unix_send", security("unix_may_send", "security_unix_may_send"), &["other"], &[A::UnixPath, A::UnixName]),
                    EnforceCapability => enforcing("enforce_capability", security("capable", "security_capable"), &["cred", "cap", "opts", "ns"], &[A::Capability, A::Mount, A::RootlessMount]),
                    EnforcePtrace => enforcing("enforce_ptrace", security("ptrace_access_check", "security_ptrace_access_check"), &["child", "mode"], &[A::Trace, A::ReadProcess, A::TracedBy, A::ReadBy]),
                    EnforceTraceMe => enforcing("enforce_trace_me", security("ptrace_traceme", "security_ptrace_traceme"), &["parent"], &[A::Trace, A::TracedBy]),
                    EnforceSignal => enforcing("enforce_signal", security("task_kill", "security_task_kill"), &["p", "sig"], &[A::TamperWithAgent]),
                    EnforceAttach => enforcing("enforce_attach", security("ptrace_access_check", "security_ptrace_access_check"), &["child", "mode"], &[A::TamperWithAgent]),
                    EnforceSetSignal => enforcing("enforce_set_signal", security("file_fcntl", "security_file_fcntl"), &["cmd", "arg"], &[A::TamperWithAgent]),
                    EnforceMount => enforcing("enforce_mount", security("sb_mount", "security_sb_mount"), &["path", "type", "flags"], &[A::Mount, A::RootlessMount]),
                    EnforceMoveMount => enforcing("enforce_move_mount", security("move_mount", "security_move_mount"), &["from_path", "to_path"], &[A::Mount, A::RootlessMount]),
                    EnforceSuperblock => enforcing("enforce_superblock", security("sb_kern_mount", "security_sb_kern_mount"), &["sb"], &[A::Mount, A::RootlessMount, A::MountBlockDevice]),
                    EnforceUmount => enforcing("enforce_umount", security("sb_umount", "security_sb_umount"), &["mnt"], &[A::Mount]),
                    EnforcePivot => enforcing("enforce_pivot_root", security("sb_pivotroot", "security_sb_pivotroot"), &["new_path"], &[A::Mount, A::RootlessMount]),
                    EnforceClone => enforcing("enforce_clone", security("task_alloc", "security_task_alloc"), &["clone_flags"], &[A::LeaveCgroup]),
                    EnforceUserNamespace => enforcing("enforce_user_namespace", security("userns_create", "security_create_user_ns"), &[], &[A::UserNamespace]),
                    EnforceBpf => enforcing("enforce_bpf", security("bpf", "security_bpf"), &["cmd"], &[A::BpfProgram]),
                    EnforceSocketOption => enforcing("enforce_socket_option", security("socket_setsockopt", "security_socket_setsockopt"), &["sock", "level", "optname"], &[A::SocketFilter, A::SendAnywhere]),
                    EnforceUserfaultfd => enforcing("enforce_userfaultfd", security("inode_init_security_anon", "security_inode_init_security_anon"), &["name"], &[A::Userfaultfd]),
                    EnforceSplice => enforcing("enforce_splice", security("file_permission", "security_file_permission"), &["mask"], &[A::Splice]),
                },
            }

            /// The agent's scanner has found something. Its hooks are those of the file gate.
            Malware = 43 {
                spec: kind("malware", Critical, Never),
                payload: NoPayload,
                hooks: {
                    GateOpen => hook("gate_open", security("file_open", "security_file_open"), &["file"], Gate),
                    GateTruncate => hook("gate_truncate", security("inode_setattr", "security_inode_setattr"), &["dentry", "attr"], Gate),
                    GateCopyUp => hook("gate_copy_up", security("inode_copy_up", "security_inode_copy_up"), &["src"], Gate),
                    GateFree => hook("gate_free", security("inode_free_security", "security_inode_free"), &["inode"], Gate),
                    GateUnmounted => hook("gate_unmounted", security("sb_delete", "security_sb_delete"), &["sb"], Gate),
                    GateMount => hook("gate_mount", Return("sys_mount"), &[], Gate),
                    GateMoveMount => hook("gate_move_mount", Return("sys_move_mount"), &[], Gate),
                    GateUmount => hook("gate_umount", Return("sys_umount"), &[], Gate),
                },
            }

            /// The kernel has let calls through without running an enforcing hook. The agent finds
            /// that out from the kernel's own count. Text: the hook's name.
            SkippedCheck = 44 {
                spec: kind("skipped_check", Critical, Never),
                payload: SkippedChecks {
                    count: u64,
                },
                hooks: {},
            }

            /// A file's times are set.
            FileTimes = 45 {
                spec: kind("file_times", Bulk, OnRequest),
                payload: Times {
                    call: FileCall,
                    /// The seconds and nanoseconds of the access time, and then of the modification
                    /// time, as `utimensat(2)` takes them.
                    given: [i64; 4],
                },
                hooks: {
                    FileTimes => hook("file_times", Entry("vfs_utimes"), &["path", "times"], Source),
                    TimesResult => hook("times_result", Return("vfs_utimes"), &[], Detail),
                },
            }

            /// A file's extended attributes or flags change. Texts: its path, the attribute's name,
            /// the start of its value.
            FileAttribute = 46 {
                spec: kind("file_attribute", Bulk, OnRequest),
                payload: Attribute {
                    call: FileCall,
                    operation: u64,
                    /// The `FS_*_FL` flags that it is to have.
                    flags: u32,
                    /// The `S_*` flags that its inode has.
                    inode_flags: u32,
                },
                hooks: {
                    SetXattr => hook("setxattr", security("inode_setxattr", "security_inode_setxattr"), &["dentry", "name", "value", "size"], Source),
                    RemoveXattr => hook("removexattr", security("inode_removexattr", "security_inode_removexattr"), &["dentry", "name"], Source),
                    SetAcl => hook("set_acl", security("inode_set_acl", "security_inode_set_acl"), &["dentry", "acl_name"], SourceIfPresent),
                    SetFlags => hook("set_flags", Entry("vfs_fileattr_set"), &["dentry", "fa"], Source),
                    AttributeResult => hook("attribute_result", Return("vfs_setxattr vfs_removexattr vfs_fileattr_set"), &[], Detail),
                    AclResult => hook("acl_result", Return("vfs_set_acl"), &[], DetailIfPresent),
                },
            }

            /// A process changes its root directory. Text: the new root's path.
            Chroot = 47 {
                spec: kind("chroot", Bulk, OnRequest),
                payload: Chroot {
                    is_mount_point: u32,
                    is_own_root: u32,
                },
                hooks: {
                    Chroot => hook("chroot", security("path_chroot", "security_path_chroot"), &["path"], Source),
                },
            }

            /// A packet socket or a raw IP socket is made. A hook on `socket_create` would tax every
            /// other socket too.
            RawSocket = 48 {
                spec: kind("raw_socket", Bulk, OnRequest),
                payload: RawSocket {
                    family: u16,
                    kind: u16,
                    protocol: u32,
                },
                hooks: {
                    PacketSocket => hook("packet_socket", Entry("packet_create"), &["sock", "protocol"], Source),
                    RawSocket => hook("raw_socket", Entry("raw_sk_init"), &["sk"], Source),
                    Raw6Socket => hook("raw6_socket", Entry("rawv6_init_sk"), &["sk"], SourceIfPresent),
                },
            }

            /// A kernel parameter is written. Second text: the start of the value.
            Sysctl = 49 {
                spec: kind("sysctl", Bulk, OnRequest),
                payload: FileCall,
                hooks: {
                    Sysctl => hook("sysctl", Entry("proc_sys_write"), &["iocb"], Source),
                    SysctlResult => hook("sysctl_result", Return("proc_sys_write"), &[], Detail),
                },
            }

            /// A running program's standard input or output has come to lead to a connection. The
            /// agent works that out from execs, connects and listens.
            StreamConnect = 50 {
                spec: kind("stream_connect", Bulk, OnRequest),
                payload: NoPayload,
                hooks: {},
            }

            /// The agent has started.
            AgentStart = 51 {
                spec: kind("agent_start", Critical, Never),
                payload: NoPayload,
                hooks: {},
            }

            /// The agent stops.
            AgentStop = 52 {
                spec: kind("agent_stop", Critical, Never),
                payload: NoPayload,
                hooks: {},
            }

            /// The agent still runs.
            AgentHeartbeat = 53 {
                spec: kind("agent_heartbeat", Critical, Never),
                payload: NoPayload,
                hooks: {},
            }

            /// The agent's rules, policies or allowlists have changed.
            AgentChange = 54 {
                spec: kind("agent_change", Critical, Never),
                payload: NoPayload,
                hooks: {},
            }

            /// The agent has killed, frozen or isolated something, or has ended that.
            Response = 57 {
                spec: kind("response", Critical, Never),
                payload: NoPayload,
                hooks: {},
            }

            /// A person logs in, or fails to. The agent works it out from execs and exits.
            Login = 55 {
                spec: kind("login", Critical, ByDefault),
                payload: NoPayload,
                hooks: {},
            }

            /// The process that has served a login exits.
            Logout = 56 {
                spec: kind("logout", Critical, ByDefault),
                payload: NoPayload,
                hooks: {},
            }
        }
    };
}
