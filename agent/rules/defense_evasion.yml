title: Log emptied, overwritten or removed
name: log-wiped
description: Something other than a log's own keeper takes entries out of it.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1070.002]
falsepositives: [Administrators who free space]
logsource: {product: linux, service: agent}
detection:
  any_log:
    file.path: ['/var/log/*', '/run/log/journal/*', '/var/mail/*', '/var/spool/mail/*', '/var/lib/docker/containers/*-json.log']
  system_log:
    file.name: [syslog, auth.log, secure, messages, kern.log, audit.log, wtmp, btmp, lastlog, dpkg.log]
  removed:
    event.action: [file_unlink, file_truncate]
    event.outcome: [success, unknown]
  renamed:
    file.old_path|re: '^/var/log/(audit/)?(syslog|auth\.log|secure|messages|kern\.log|audit\.log|[wb]tmp|lastlog)$'
    file.old_path|startswith: /var/log/
  overwritten:
    file.open.access: [write, read_write]
    file.open.appends: false
  # As a prefix, it would make an event of every open for writing there.
  in_log_folder:
    file.path|re: ^/var/log/
  begun_again:
    file.open.access: [write, read_write]
    file.open.truncates: true
    file.name: [syslog, auth.log, kern.log, audit.log, wtmp, btmp]
  replaced:
    event.action: [file_symlink, file_rename]
  keeper:
    - process.executable|expand: ['%agent_log_keepers%', '%agent_login_services%', '%agent_authenticators%',
        '%agent_account_tools%', '%agent_init%']
    - process.ancestors.executable: /usr/sbin/logrotate
    - process.parent.script: /usr/bin/savelog
  # A job starts its own log afresh, and a service rotates its own.
  own_log:
    process.ancestors.executable: [/usr/sbin/cron, /usr/sbin/crond, /usr/sbin/anacron]
  by_hand:
    - Image|endswith|expand: ['/%agent_shells%', '/%agent_interpreters%', '/%agent_copiers%', /rm, /truncate, /shred,
        /find, /unlink, /tee, /busybox, /journalctl]
    - Image|startswith|expand: ['%agent_temporary_folders%', /home/, /root/]
  condition:
    - any_log and removed and (system_log or by_hand and not own_log) and not keeper
    - system_log and (in_log_folder and (overwritten or replaced) or begun_again) and not keeper
    - renamed and not keeper
---
title: Shell's history removed, emptied or redirected
name: history-cleared
description: What was typed is lost, or never written down.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1070.003]
falsepositives: [Bash without histappend when it exits]
logsource: {product: linux, service: agent}
detection:
  history:
    file.name: [.bash_history, .zsh_history, .ash_history, .sh_history, .history, fish_history]
  removed:
    event.action: [file_unlink, file_truncate, file_symlink]
    event.outcome: [success, unknown]
  overwritten:
    file.open.access: [write, read_write]
    file.open.appends: false
    file.open.creates: false
    Image|endswith: [/shred, /dd]
  # `ln -f` renames a new symlink into place.
  linked:
    event.action: file_rename
    file.type: symlink
  moved:
    file.old_path|endswith: [/.bash_history, /.zsh_history]
  tool:
    process.executable|expand: '%agent_account_tools%'
  condition: (history and (removed or overwritten or linked) or moved) and not tool
---
title: File's time set back
name: times-set-back
description: A changed file then looks as old as its neighbours. Copying and unpacking keep the times of new files.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1070.006]
falsepositives: [Reproducible builds]
logsource: {product: linux, category: file_times}
detection:
  selection:
    file.backdated|gt: 3600
    file.type: file
    event.outcome: success
  by_touch:
    Image|endswith: [/touch, /busybox]
  in_system:
    file.path|startswith: [/etc/, /usr/bin/, /usr/sbin/, /bin/, /sbin/, /var/log/]
    Image|endswith|expand: '/%agent_interpreters%'
  own:
    file.is_own: true
  copier:
    process.executable: [/usr/bin/cp, /usr/bin/mv, /usr/bin/install, /usr/bin/tar, /usr/bin/rsync, /usr/bin/unzip,
      /usr/bin/cpio, /usr/bin/scp, /usr/bin/sftp, /usr/lib/openssh/sftp-server, /usr/bin/wget, /usr/bin/curl]
  build:
    process.ancestors.name: [make, ninja, cargo]
  condition: selection and (by_touch or in_system or not own) and not copier and not build
---
title: File made immutable, or no longer so
name: file-flags-changed
description: Not even root can then remove a backdoor, or a protected file can be changed again.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1222.002]
falsepositives: [Administrators who lock resolv.conf]
logsource: {product: linux, category: file_attribute}
detection:
  selection:
    - file.attribute.added: [immutable, append]
    - file.attribute.removed: [immutable, append]
  condition: selection
---
title: File destroyed beyond recovery
name: file-shredded
description: It is overwritten before it is removed.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.impact, attack.t1070.004, attack.t1485]
falsepositives: [Scripts that remove a key]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith: [/shred, /wipe, /srm]
    process.args_count|gte: 2
  asks:
    process.args: [--help, --version]
  logrotate:
    process.parent.executable: /usr/sbin/logrotate
  condition: selection and not asks and not logrotate
---
title: Security or logging service stopped
name: security-service-stopped
description: It is stopped, disabled or killed by name.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1562.001, attack.t1489]
falsepositives: [Administrators]
logsource: {product: linux, category: process_creation}
detection:
  service:
    process.args|expand: ['%agent_security_services%', '%agent_security_services%.service', '%agent_security_services%.socket']
  by_manager:
    Image|endswith: [/systemctl, /service]
    process.args: [stop, disable, mask, kill]
  by_signal:
    Image|endswith: [/pkill, /killall]
  reload:
    process.args: [-HUP, -SIGHUP, -USR1, '-1', '-0']
  condition: service and 1 of by_* and not reload
---
title: Auditing or a security module turned off
name: auditing-turned-off
description: The audit rules are deleted, SELinux or AppArmor stops enforcing, or the kernel's log is cleared.
author: The agent project
level: high
tags: [attack.defense-evasion, attack.t1562.012, attack.t1562.001]
logsource: {product: linux, category: process_creation}
detection:
  by_audit:
    Image|endswith: /auditctl
    CommandLine|re: ' (-D|-e ?0)( |$)'
  by_selinux:
    Image|endswith: /setenforce
    process.args: ['0', permissive]
  by_apparmor:
    Image|endswith: [/aa-teardown, /aa-disable]
  by_dmesg:
    Image|endswith: /dmesg
    CommandLine|re: ' (-[cC]|--clear|--read-clear)( |$)'
  service:
    process.parent.executable|expand: '%agent_init%'
  condition: 1 of by_* and not service
---
title: Settings of logging, auditing or the agent changed
name: security-settings-changed
description: They decide what is recorded, and what is refused.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1562.001, attack.t1562.006]
falsepositives: [Administrators, Configuration management]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: ['/etc/audit/*', '/etc/audisp/*', /etc/libaudit.conf, /etc/rsyslog.conf, '/etc/rsyslog.d/*',
      /etc/syslog.conf, '/etc/syslog-ng/*', /etc/systemd/journald.conf, '/etc/systemd/journald.conf.d/*',
      /etc/selinux/config, '/etc/apparmor.d/*', '/etc/agent/*', '/etc/ufw/*', /etc/default/ufw]
  condition: selection
---
title: Firewall flushed or turned off
name: firewall-turned-off
description: Its rules are dropped as a whole, or its default becomes to accept.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1562.004]
falsepositives: [Administrators]
logsource: {product: linux, category: process_creation}
detection:
  by_iptables:
    Image|endswith: [/iptables, /ip6tables, /iptables-nft, /iptables-legacy, /xtables-nft-multi, /xtables-legacy-multi]
    CommandLine|re: ' (-F|--flush)( (INPUT|OUTPUT|FORWARD))?$| -P INPUT ACCEPT| -D (INPUT|OUTPUT) .*-j (DROP|REJECT)'
  by_nft:
    Image|endswith: /nft
    CommandLine|contains: flush ruleset
  by_ufw:
    Image|endswith: /ufw
    CommandLine|re: ' (disable|reset|logging off)$'
  service:
    process.parent.executable|expand: '%agent_init%'
  condition: 1 of by_* and not service
---
title: Root certificate added
name: root-certificate-added
description: Whoever holds its key can pose as any server to this host.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1553.004]
falsepositives: [Administrators, Configuration management]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: ['/usr/local/share/ca-certificates/*', '/etc/pki/ca-trust/source/*',
      '/usr/share/ca-certificates/*']
  condition: selection
---
title: Host names redirected
name: hosts-file-changed
description: An entry there can cut a security service off from its server.
author: The agent project
level: low
tags: [attack.defense-evasion, attack.impact, attack.t1565.001]
falsepositives: [Administrators, Configuration management]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: [/etc/hosts]
  condition: selection
---
title: Regular file made in /dev
name: file-hidden-in-dev
description: Nobody looks there, and a restart leaves no trace of it.
author: The agent project
level: medium
tags: [attack.defense-evasion, attack.t1564.001]
logsource: {product: linux, category: file_create}
detection:
  selection:
    file.path|startswith: /dev/
    file.type: file
  shared_memory:
    file.path|startswith: [/dev/shm/, /dev/mqueue/, /dev/hugepages/]
  hidden:
    file.path|startswith: /dev/shm/.
  browser:
    file.name|startswith: [.org.chromium., .com.google.]
  manager:
    process.executable|expand: ['%agent_init%', /usr/bin/udevadm]
  runtime:
    process.executable|expand: ['%agent_container_runtimes%', '%agent_runtime_copies%']
  # runc runs from an overlay that is attached nowhere.
  runtime_without_path:
    process.executable: null
    process.name: [runc, crun]
  condition: selection and (hidden and not browser or not shared_memory) and not manager and not 1 of runtime*
---
title: Process hidden under a mount
name: process-hidden-by-mount
description: With its folder in /proc covered, ps and top don't show it.
author: The agent project
level: high
tags: [attack.defense-evasion, attack.t1564.013]
logsource: {product: linux, category: mount}
detection:
  selection:
    file.path|startswith: /proc/
    file.path|re: '^/proc/[0-9]+$'
  condition: selection
