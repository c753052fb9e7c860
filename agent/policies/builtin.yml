# The rules that a policy can name, under vArmor's names and in the syntax of docs/policies.md.
# disable-cap-all, disable-cap-all-except-net-bind-service and disable-cap-NAME are generated.

runtime-default:
  forbids: Kernel memory and firmware files, every mount, tracing or inspecting processes outside the workload, leaving its cgroup, and all that protect-agent forbids
  files:
    - /proc/sysrq-trigger
    - /proc/**/mem
    - /proc/kmem
    - /proc/kcore
    - /sys/firmware/**
    - /sys/devices/virtual/powercap/**
    - /sys/kernel/security/**
    - {path: /sys/fs/bpf/agent/**, access: write}
  mounts: [{}, {operations: umount, target: [/sys, /sys/fs/bpf]}]
  features: [leave-cgroup, tamper-with-agent]
  ptrace: [{access: [trace, read]}]
protect-agent:
  forbids: Signalling or tracing the agent, using or removing its socket, and removing its pins
  files: [{path: /sys/fs/bpf/agent/**, access: write}]
  mounts: [{operations: umount, target: [/sys, /sys/fs/bpf]}]
  features: [tamper-with-agent]

disallow-write-core-pattern:
  forbids: Writing core_pattern, which names a program for the host to run
  files: [{path: /proc/sys/kernel/core_pattern, access: write}]
disallow-write-release-agent:
  forbids: Writing a cgroup's release_agent, which names a program for the host to run
  files: [{path: /sys/fs/cgroup/**/release_agent, access: write}]
disallow-mount-securityfs:
  forbids: Mounting securityfs
  mounts: [{operations: mount, type: securityfs}]
disallow-mount-procfs:
  forbids: Mounting proc, every bind or move, and remounting or unmounting at or below /proc
  mounts:
    - {operations: mount, type: proc}
    - {operations: [bind, move]}
    - {operations: [remount, umount], target: [/proc, /proc/**]}
disallow-mount-cgroupfs:
  forbids: Mounting cgroups of either version, every bind or move, and remounting or unmounting at or below /sys
  mounts:
    - {operations: mount, type: [cgroup, cgroup2, cpuset]}
    - {operations: [bind, move]}
    - {operations: [remount, umount], target: [/sys, /sys/**]}
disallow-debug-disk-device:
  forbids: Opening a block device, under any name
  features: [open-block-device]
disallow-mount-disk-device:
  forbids: Mounting a block device, under any name
  features: [mount-block-device]
disallow-mount:
  forbids: Every mount operation but unmounting
  mounts: [{}]
disallow-umount:
  forbids: Unmounting
  mounts: [{operations: umount}]
disallow-insmod:
  forbids: Loading and removing kernel modules, by CAP_SYS_MODULE
  capabilities: [sys-module]
disallow-load-bpf-prog:
  aliases: [disallow-load-ebpf]
  forbids: Loading privileged BPF programs, by CAP_SYS_ADMIN and CAP_BPF
  capabilities: [{names: [sys-admin, bpf]}]
disallow-load-all-bpf-prog:
  forbids: Loading any BPF program
  features: [load-bpf-program]
disallow-load-bpf-via-setsockopt:
  forbids: Attaching a classic BPF filter to a socket
  features: [attach-socket-filter]
disallow-userfaultfd-creation:
  forbids: Creating a userfaultfd
  features: [userfaultfd]
disallow-access-procfs-root:
  forbids: Inspecting processes outside the workload, as through /proc/PID/root
  ptrace: [{access: read}]
disallow-access-kallsyms:
  forbids: Reading the kernel's symbols
  files: [{path: /proc/kallsyms, access: read}]
disallow-abuse-user-ns:
  forbids: CAP_SYS_ADMIN, also in a user namespace of the workload's own
  capabilities: [sys-admin]
disallow-create-user-ns:
  forbids: Creating a user namespace, by unshare or clone
  features: [create-user-namespace]

mitigate-sa-leak:
  forbids: Reading the pod's service account token
  files:
    - access: read
      path:
        - /run/secrets/kubernetes.io/serviceaccount/**
        - /var/run/secrets/kubernetes.io/serviceaccount/**
mitigate-disk-device-number-leak:
  forbids: Reading /proc/partitions and mountinfo
  files: [{path: [/proc/partitions, /proc/**/mountinfo], access: read}]
mitigate-overlayfs-leak:
  forbids: Reading the mount tables in /proc, which show where the host keeps the container's files
  files: [{path: [/proc/**/mounts, /proc/**/mountinfo], access: read}]
mitigate-host-ip-leak:
  forbids: Reading the ARP table in /proc
  files: [{path: /proc/**/net/arp, access: read}]
block-access-to-metadata-service:
  aliases: [disallow-metadata-service]
  forbids: Reaching 169.254.169.254, fd00:ec2::254 and 100.96.0.96
  network: [{cidr: [169.254.169.254, "fd00:ec2::254", 100.96.0.96]}]
block-access-to-aws-metadata-service:
  forbids: Reaching 169.254.169.254 and fd00:ec2::254
  network: [{cidr: [169.254.169.254, "fd00:ec2::254"]}]
block-access-to-volc-metadata-service:
  forbids: Reaching 100.96.0.96
  network: [100.96.0.96]
block-access-to-alibaba-metadata-service:
  forbids: Reaching 100.100.100.200
  network: [100.100.100.200]
block-access-to-oci-metadata-service:
  forbids: Reaching 192.0.0.192
  network: [192.0.0.192]
block-access-to-kube-apiserver:
  forbids: Reaching the Service of the Kubernetes API
  services: [default/kubernetes]
block-access-to-container-runtime:
  forbids: Connecting to, opening or replacing the socket of containerd, Docker, CRI-O or Podman
  unix: &sockets ["**/containerd.sock", "**/docker.sock", "**/crio.sock", "**/podman.sock"]
  files: *sockets

disable-write-etc:
  forbids: Changing anything in /etc
  files: [{path: /etc/**, access: write}]
disable-write-skills:
  forbids: Changing anything in a folder named skills, where AI agents keep their instructions
  files: [{path: "**/skills/**", access: write}]
disable-access-passwd:
  forbids: Reading or changing /etc/passwd
  files: [/etc/passwd]
disable-access-shadow:
  forbids: Reading or changing /etc/shadow and its backup
  files: [/etc/shadow, /etc/shadow-]
disable-access-ssh-dir:
  forbids: Reading or changing any user's .ssh folder and all in it
  files: ["**/.ssh", "**/.ssh/**"]
disable-shell:
  forbids: Running sh, bash or dash
  exec: ["**/sh", "**/bash", "**/dash"]
disable-busybox:
  forbids: Running busybox
  exec: ["**/busybox"]
disable-wget:
  forbids: Running wget
  exec: ["**/wget"]
disable-curl:
  forbids: Running curl
  exec: ["**/curl"]
disable-chmod:
  forbids: Running the program chmod
  exec: ["**/chmod"]
disable-chmod-x-bit:
  forbids: Setting an execute bit with a chmod call
  features: [chmod-executable]
disable-chmod-s-bit:
  forbids: Setting the set-user-ID or set-group-ID bit with a chmod call
  features: [chmod-set-id]
disable-su-sudo:
  forbids: Running su or sudo
  exec: ["**/su", "**/sudo"]

disable-network:
  forbids: Creating a socket of any family
  sockets: [{}]
disable-ipv4:
  aliases: [disable-inet]
  forbids: IPv4 sockets, and reaching IPv4 addresses from an IPv6 socket
  sockets: [{families: inet}]
  network: [0.0.0.0/0]
disable-ipv6:
  aliases: [disable-inet6]
  forbids: IPv6 sockets
  sockets: [{families: inet6}]
disable-unix-domain-socket:
  forbids: Unix sockets
  sockets: [{families: unix}]
disable-icmp:
  forbids: ICMP and ICMPv6 sockets
  sockets: [{protocols: [icmp, icmpv6]}]
disable-tcp:
  forbids: TCP and Multipath TCP sockets
  sockets: [{protocols: tcp}]
disable-udp:
  forbids: UDP sockets
  sockets: [{protocols: udp}]

cgroups-lxcfs-escape-mitigation:
  forbids: Writing release_agent, devices.allow, cgroup.procs and the device controller's tasks, wherever they are mounted, and leaving the cgroup in any other way
  features: [leave-cgroup]
  files:
    - access: write
      path: ["**/release_agent", "**/devices.allow", "**/cgroup.procs", "**/devices/tasks"]
runc-override-mitigation:
  forbids: Changing a file named runc
  files: [{path: "**/runc", access: write}]
dirty-pipe-mitigation:
  forbids: Splicing a file into a pipe, by splice, sendfile or io_uring
  features: [splice]
ingress-nightmare-mitigation:
  forbids: Reaching the Service of ingress-nginx's admission controller
  services: [ingress-nginx/ingress-nginx-controller-admission, kube-system/ingress-nginx-controller-admission]
copy-fail-mitigation:
  forbids: Sockets of the kernel's crypto interface, AF_ALG
  sockets: [{families: alg}]

disable-cap-privileged:
  forbids: The 27 capabilities that container runtimes don't grant by default
  capabilities:
    - names: [
        dac-read-search, linux-immutable, net-broadcast, net-admin, ipc-lock, ipc-owner, sys-module,
        sys-rawio, sys-ptrace, sys-pacct, sys-admin, sys-boot, sys-nice, sys-resource, sys-time,
        sys-tty-config, lease, audit-control, mac-override, mac-admin, syslog, wake-alarm,
        block-suspend, audit-read, perfmon, bpf, checkpoint-restore]
