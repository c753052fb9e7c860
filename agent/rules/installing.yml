title: What a package manager or an image tool does
name: installing
description: Installing changes the system in all these ways.
author: The agent project
filter:
  rules: [account-files-changed, account-given-admin-rights, auditing-turned-off, authorized-keys-changed,
    boot-files-changed, boot-script-written, container-entry-point-changed, container-runtime-replaced,
    cron-job-written, crontab-installed, device-file-made, discovery-command, disk-opened,
    downloaded-program-run, encrypted-file-appears, file-capability-set, file-flags-changed, file-hidden-in-dev,
    file-shredded, firewall-turned-off, hosts-file-changed, kernel-helper-changed, kernel-protection-changed,
    library-path-changed, log-wiped, pam-changed, password-hashes-linked, password-hashes-read,
    password-hashes-swept, preload-list-changed, python-startup-hook-written, root-capability-given-to-file,
    root-certificate-added, root-hook-written, search-for-private-keys, search-for-setuid,
    security-service-stopped, security-settings-changed, service-account-explores, service-account-starts-shell,
    setuid-bit-set, shell-startup-changed, ssh-key-copied, ssh-server-settings-changed, sudo-rules-changed,
    symlink-to-secrets, system-account-logs-in, system-file-opened-to-all, system-program-changed,
    systemd-unit-written, times-set-back, tool-escapes-to-shell, tool-run-under-another-name,
    transient-timer-started]
  installing:
    - Image|expand: ['%agent_package_managers%', '%agent_image_tools%']
    - ParentImage|expand: '%agent_package_managers%'
    - process.ancestors.executable|expand: '%agent_package_managers%'
  condition: not installing
