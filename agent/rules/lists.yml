# Lists that the built-in rules share. A user's own `vars` of the same name add to them.
# Those that raise an alert are file names. Those that make an exception are whole resolved paths.
name: builtin
vars:
  agent_shells: [sh, bash, dash, ash, zsh, ksh, mksh, csh, tcsh, fish, rbash]
  agent_interpreters: [python, python2, python3, 'python3.*', perl, 'perl5.*', ruby, 'ruby3.*', php, 'php8.*',
    node, lua, 'lua5.*']
  agent_relays: [nc, ncat, netcat, nc.openbsd, nc.traditional, socat, telnet]
  # Programs that only pass a file's content on.
  agent_copiers: [cat, tac, head, tail, less, more, cp, dd, tar, zip, gzip, base64, xxd, od, strings,
    grep, awk, sed, gawk, mawk, cut, tr, sort, nl, curl, wget, scp, rsync, openssl]
  # Programs that go through a whole folder.
  agent_sweepers: [tar, bsdtar, cpio, zip, 7z, cp, rsync, restic, rclone, kopia, mksquashfs, grep, rg, ag, diff, git,
    sha256sum, md5sum, file, clamscan, yara]
  agent_databases: [mysqld, mariadbd, redis-server, valkey-server, mongod, memcached]
  agent_service_accounts: [www-data, nginx, apache, httpd, http, wwwrun, 'tomcat*', mysql, redis, daemon, nobody]
  agent_security_services: [agent, auditd, rsyslog, rsyslogd, syslog, syslog-ng, systemd-journald, apparmor, ufw,
    firewalld, nftables, iptables, fail2ban, falco, tetragon, osqueryd, wazuh-agent, falcon-sensor, cbdaemon, mdatp,
    clamav-daemon]
  # Languages' own package managers download into these.
  agent_library_folders: [/site-packages/, /node_modules/, /.venv/, /venv/bin/, /.cargo/, /.rustup/, /go/pkg/,
    /.gradle/, /.m2/, /.npm/, /.nvm/, /.pyenv/, /.terraform/, /.vscode-server/]
  agent_temporary_folders: [/tmp/, /var/tmp/, /dev/shm/, /run/shm/, /dev/mqueue/]

  # They, and what they start, may change the system. No exception trusts a program of this list or
  # the next unless root runs it.
  agent_package_managers: [/usr/bin/dpkg, /usr/bin/apt, /usr/bin/apt-get, /usr/bin/rpm, /usr/bin/dnf,
    /usr/bin/dnf-3, /usr/bin/dnf5, /usr/bin/microdnf, /usr/bin/yum, /usr/bin/zypper, /usr/bin/pacman,
    /sbin/apk, /usr/sbin/apk, /usr/lib/snapd/snapd, /usr/bin/cloud-init]
  # They unpack images. Containers descend from them, so what they start gets no exception.
  agent_image_tools: [/usr/bin/dockerd, /usr/sbin/dockerd, /usr/bin/containerd, /usr/local/bin/containerd,
    /usr/bin/podman, /usr/bin/buildah, /usr/bin/crio]
  agent_container_runtimes: [/usr/bin/runc, /usr/sbin/runc, /usr/local/bin/runc, /usr/local/sbin/runc,
    /usr/bin/crun, /usr/local/bin/crun, /usr/bin/conmon, /usr/libexec/podman/conmon,
    /usr/bin/containerd-shim-runc-v2, /usr/local/bin/containerd-shim-runc-v2,
    '/var/lib/rancher/*/bin/runc', '/var/lib/rancher/*/bin/containerd-shim-runc-v2']
  # A runtime runs from a sealed copy of itself in memory.
  agent_runtime_copies: ['/memfd:runc_cloned:*', '/memfd:crun_cloned:*']
  agent_init: [/usr/lib/systemd/systemd, /lib/systemd/systemd, /usr/lib/systemd/systemd-executor]
  agent_kernel_tuners: [/usr/lib/systemd/systemd-sysctl, /lib/systemd/systemd-sysctl, /usr/sbin/tuned,
    /usr/share/apport/apport]
  agent_account_tools: [/usr/sbin/useradd, /usr/sbin/usermod, /usr/sbin/userdel, /usr/sbin/groupadd,
    /usr/sbin/groupmod, /usr/sbin/groupdel, /usr/sbin/chpasswd, /usr/sbin/newusers, /usr/sbin/vipw,
    /usr/sbin/pwconv, /usr/sbin/grpconv, /usr/sbin/pwck, /usr/sbin/grpck, /usr/bin/passwd,
    /usr/bin/gpasswd, /usr/bin/chage, /usr/bin/chfn, /usr/bin/chsh, /usr/bin/systemd-sysusers,
    /usr/bin/systemd-firstboot, /bin/systemd-sysusers]
  agent_setuid_programs: [/usr/bin/sudo, /usr/bin/su, /usr/bin/doas, /usr/bin/pkexec, /usr/bin/passwd,
    /usr/bin/gpasswd, /usr/bin/chfn, /usr/bin/chsh, /usr/bin/newgrp, /usr/bin/mount, /usr/bin/umount,
    /usr/bin/fusermount, /usr/bin/fusermount3, /usr/bin/newuidmap, /usr/bin/newgidmap, /usr/bin/crontab,
    /usr/bin/at, /usr/bin/ping, /usr/sbin/unix_chkpwd, /usr/sbin/exim4, /usr/lib/openssh/ssh-keysign,
    /usr/lib/snapd/snap-confine, '/usr/lib*/polkit*/polkit-agent-helper-1',
    '/usr/lib*/dbus*/dbus-daemon-launch-helper']
  agent_debuggers: [/usr/bin/gdb, /usr/bin/gdbserver, /usr/libexec/gdb, '/usr/lib/llvm-*/bin/lldb-server',
    /usr/bin/lldb-server, /usr/bin/ltrace, /usr/bin/rr, /usr/sbin/criu]
  # They give a remote user a shell.
  agent_login_services: [/usr/sbin/sshd, /usr/lib/openssh/sshd-session, /usr/lib/openssh/sshd-auth,
    /usr/libexec/openssh/sshd-session, /usr/libexec/openssh/sshd-auth, /usr/lib/ssh/sshd-session, /usr/bin/sshd,
    /usr/sbin/dropbear, /usr/bin/mosh-server, /usr/sbin/tailscaled, /usr/local/bin/teleport,
    /usr/bin/ssm-session-worker, /usr/bin/gitlab-runner]
  # They check passwords, through PAM or by themselves.
  agent_authenticators: [/usr/bin/sudo, /usr/bin/su, /bin/su, /usr/sbin/runuser, /usr/bin/login, /bin/login,
    /usr/sbin/sulogin, /usr/bin/doas, /usr/bin/pkexec, /usr/bin/newgrp, /usr/bin/expiry, /usr/sbin/unix_chkpwd,
    /usr/sbin/unix_update, /usr/sbin/cron, /usr/sbin/crond, /usr/bin/crontab, /usr/sbin/atd, /usr/sbin/nscd,
    /usr/lib/systemd/systemd-userwork, /usr/lib/systemd/systemd-logind, /usr/lib/systemd/systemd-homed,
    /usr/bin/systemd-tmpfiles, '/usr/lib*/polkit*/polkit-agent-helper-1', '/usr/lib*/accounts-daemon',
    '/usr/lib*/gdm-session-worker', '/usr/lib*/sddm-helper', /usr/sbin/lightdm, '/usr/lib*/sssd/*',
    '/usr/lib*/cockpit-session', '/usr/lib*/dovecot/auth', /usr/sbin/saslauthd, /usr/sbin/vsftpd, /usr/sbin/cupsd,
    /usr/sbin/smbd, /usr/sbin/xrdp-sesman]
  agent_ssh_tools: [/usr/bin/ssh, /usr/bin/ssh-add, /usr/bin/ssh-keygen, /usr/bin/ssh-agent,
    '/usr/lib*/openssh/ssh-keysign', /usr/bin/gnome-keyring-daemon, '/usr/lib*/gcr-ssh-agent']
  agent_log_keepers: [/usr/sbin/logrotate, /usr/lib/systemd/systemd-journald, /lib/systemd/systemd-journald,
    /usr/lib/systemd/systemd-update-utmp, /usr/sbin/rsyslogd, /usr/sbin/syslog-ng, /usr/sbin/auditd, /usr/sbin/agetty,
    /usr/bin/lastlog, '/usr/lib*/utempter/utempter', /usr/bin/kubelet, /usr/local/bin/kubelet, /usr/bin/conmon]
  agent_network_services: [/usr/sbin/dhclient, /sbin/dhclient, /usr/sbin/dhcpcd, /usr/sbin/dhcpd, /usr/sbin/dnsmasq,
    /usr/sbin/NetworkManager, /usr/lib/systemd/systemd-networkd, /usr/sbin/wpa_supplicant, /usr/sbin/lldpd,
    /usr/sbin/keepalived, /usr/bin/arping, /usr/sbin/ovs-vswitchd, /usr/bin/dockerd, /usr/sbin/dockerd,
    '/opt/cni/bin/*', '/usr/lib*/cni/*', '/usr/lib*/podman/netavark', /usr/bin/cilium-agent, /usr/bin/calico-node]
