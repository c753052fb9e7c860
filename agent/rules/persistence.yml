title: Cron job written
name: cron-job-written
description: A scheduled job is added or changed without crontab or a package.
author: The agent project
level: medium
tags: [attack.persistence, attack.t1053.003]
falsepositives: [Configuration management]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: [/etc/crontab, /etc/anacrontab, '/etc/cron.d/*', '/etc/cron.hourly/*', '/etc/cron.daily/*',
      '/etc/cron.weekly/*', '/etc/cron.monthly/*', '/var/spool/cron/*']
  tool:
    process.executable: [/usr/bin/crontab, /usr/bin/at, /usr/sbin/atd]
  condition: selection and not tool
---
title: Systemd unit written
name: systemd-unit-written
description: A service or a timer is added or changed without systemctl or a package.
author: The agent project
level: medium
tags: [attack.persistence, attack.t1543.002]
falsepositives: [Configuration management]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: ['/etc/systemd/system/*', '/etc/systemd/user/*', '/usr/lib/systemd/system/*',
      '/lib/systemd/system/*', '/usr/lib/systemd/user/*', '/run/systemd/system/*', '*/.config/systemd/*',
      '/etc/systemd/system-generators/*', '/usr/lib/systemd/system-generators/*']
  tool:
    process.executable|expand: ['%agent_init%', /usr/bin/systemctl, /bin/systemctl]
  condition: selection and not tool
---
title: Authorized SSH keys changed
name: authorized-keys-changed
description: Whoever holds a key in this file can log in.
author: The agent project
level: medium
tags: [attack.persistence, attack.t1098.004]
falsepositives: [ssh-copy-id, Configuration management]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: ['*/.ssh/authorized_keys', '*/.ssh/authorized_keys2']
  condition: selection
---
title: Shell's start-up file changed
name: shell-startup-changed
description: What is in these files runs at each login.
author: The agent project
level: low
tags: [attack.persistence, attack.t1546.004]
falsepositives: [Users who edit their own]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: [/etc/profile, /etc/bash.bashrc, /etc/bashrc, '/etc/profile.d/*', '*/.bashrc', '*/.bash_profile',
      '*/.profile', '*/.zshrc', '*/.bash_login', '*/.bash_logout', '*/.shrc', '*/.zshenv', '/etc/zsh/*',
      /etc/environment, '*/.config/autostart/*', '/etc/xdg/autostart/*']
  tool:
    process.executable|expand: '%agent_account_tools%'
  condition: selection and not tool
---
title: System-wide preload list changed
name: preload-list-changed
description: Every program loads the libraries in this file, which is how user-space rootkits stay in place.
author: The agent project
level: critical
tags: [attack.persistence, attack.defense-evasion, attack.t1574.006]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: /etc/ld.so.preload
  condition: selection
---
title: Login modules or their settings changed
name: pam-changed
description: A changed PAM module or rule can accept any password, or record them.
author: The agent project
level: high
tags: [attack.persistence, attack.credential-access, attack.t1556.003]
falsepositives: [Configuration management]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: ['/etc/pam.d/*', /etc/pam.conf, '/usr/lib/x86_64-linux-gnu/security/*',
      '/usr/lib/aarch64-linux-gnu/security/*', '/usr/lib64/security/*', '/lib/x86_64-linux-gnu/security/*',
      '/lib/aarch64-linux-gnu/security/*', /etc/nsswitch.conf]
  tool:
    Image: [/usr/sbin/pam-auth-update, /usr/bin/authselect]
  condition: selection and not tool
---
title: Script that runs as root at boot or login written
name: boot-script-written
description: These run as root without being services.
author: The agent project
level: medium
tags: [attack.persistence, attack.t1037.004]
falsepositives: [Configuration management]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: [/etc/rc.local, '/etc/init.d/*', '/etc/update-motd.d/*', '/etc/udev/rules.d/*',
      /etc/rc.common, '/etc/rc.d/*', '/etc/init/*', '/usr/lib/udev/rules.d/*', '/etc/NetworkManager/dispatcher.d/*']
  condition: selection
---
title: Account given the user id of root
name: second-root-account
description: The account is root under another name.
author: The agent project
level: high
tags: [attack.persistence, attack.t1136.001]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith: [/useradd, /usermod]
    CommandLine|re: ' (-[a-zA-Z]*[ug] ?|--[ug]id[ =])0+( |$)'
  condition: selection
---
title: Job scheduled for root or for a service's account
name: crontab-installed
description: crontab or at installs a job that runs with those rights.
author: The agent project
level: medium
tags: [attack.persistence, attack.t1053.003, attack.t1053.002]
falsepositives: [Administrators, Configuration management]
logsource: {product: linux, category: file_modify}
detection:
  by_crontab:
    file.path|expand: ['/var/spool/cron/crontabs/root', /var/spool/cron/root, '/var/spool/cron/crontabs/%agent_service_accounts%',
      '/var/spool/cron/%agent_service_accounts%']
    Image|endswith: /crontab
  by_at:
    file.path: ['/var/spool/cron/atjobs/*', '/var/spool/at/*']
    Image|endswith: /at
    User|expand: [root, '%agent_service_accounts%']
  condition: 1 of by_*
---
title: Timer or service made without a file
name: transient-timer-started
description: systemd-run schedules a command, or has systemd start a shell or a temporary file.
author: The agent project
level: medium
tags: [attack.persistence, attack.t1053.006]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith: /systemd-run
    CommandLine|re: ' --on-(calendar|active|boot|startup|unit)| (/\S+/)?(ba|da)?sh -c | /(tmp|var/tmp|dev/shm)/'
  condition: selection
---
title: SSH server's settings changed
name: ssh-server-settings-changed
description: They decide who may log in, with which keys, and what runs then.
author: The agent project
level: medium
tags: [attack.persistence, attack.t1098.004, attack.t1556]
falsepositives: [Administrators, Configuration management]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: [/etc/ssh/sshd_config, '/etc/ssh/sshd_config.d/*', /etc/ssh/sshrc, '*/.ssh/rc']
  condition: selection
---
title: Hook that a system service runs as root written
name: root-hook-written
description: Package managers, logrotate, polkit and the module loader run or obey what is in these folders.
author: The agent project
level: medium
tags: [attack.persistence, attack.privilege-escalation, attack.t1546.016]
falsepositives: [Administrators, Configuration management]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: ['/etc/apt/apt.conf.d/*', '/etc/dpkg/dpkg.cfg.d/*', '/etc/dnf/plugins/*',
      '/etc/yum/pluginconf.d/*', '/etc/logrotate.d/*', '/etc/polkit-1/rules.d/*', '/etc/modprobe.d/*',
      '/etc/modules-load.d/*', /etc/modules]
  condition: selection
---
title: Loader's search path changed
name: library-path-changed
description: A library in a folder that is listed there replaces the system's own.
author: The agent project
level: medium
tags: [attack.persistence, attack.defense-evasion, attack.t1574.006]
falsepositives: [Administrators, Configuration management]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: [/etc/ld.so.conf, '/etc/ld.so.conf.d/*']
  condition: selection
---
title: System program or library changed
name: system-program-changed
description: Only packages change these folders.
author: The agent project
level: high
tags: [attack.persistence, attack.t1554]
falsepositives: [make install, Image builds]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: ['/usr/bin/*', '/usr/sbin/*', '/bin/*', '/sbin/*', '/usr/lib/x86_64-linux-gnu/lib*',
      '/usr/lib/aarch64-linux-gnu/lib*', '/usr/lib64/lib*', '/lib/x86_64-linux-gnu/lib*']
  tool:
    Image: [/usr/bin/update-alternatives, /usr/sbin/alternatives, /usr/sbin/ldconfig, /sbin/ldconfig, /usr/bin/dpkg-divert]
  condition: selection and not tool
---
title: Kernel or boot loader changed
name: boot-files-changed
description: What is there runs before any defence does.
author: The agent project
level: medium
tags: [attack.persistence, attack.t1542.003]
falsepositives: [update-grub and update-initramfs run by an administrator]
logsource: {product: linux, category: file_modify}
detection:
  selection:
    file.path: ['/boot/vmlinuz*', '/boot/initr*', '/boot/grub/*', '/boot/grub2/*', '/boot/efi/*',
      /etc/default/grub]
  tool:
    Image: [/usr/bin/grub-editenv, /usr/bin/grub2-editenv, /usr/bin/bootctl]
  condition: selection and not tool
---
title: Python's start-up hook written
name: python-startup-hook-written
description: Every Python program runs it first.
author: The agent project
level: medium
tags: [attack.persistence, attack.t1546.018]
logsource: {product: linux, category: file_event}
detection:
  by_module:
    file.path|endswith: [/sitecustomize.py, /usercustomize.py]
  by_path_file:
    file.path|endswith: .pth
    file.path|contains: [/site-packages/, /dist-packages/]
  installer:
    CommandLine|re: '(\b(pip[0-9.]*|uv|poetry|pdm|conda|virtualenv|ensurepip)| -m venv)\b'
  condition: 1 of by_* and not installer
---
title: Service's own account writes a server page
name: web-shell-written
description: An uploaded page can run any command that its visitor sends.
author: The agent project
level: medium
tags: [attack.persistence, attack.t1505.003]
falsepositives: [Applications that update themselves]
logsource: {product: linux, category: file_event}
detection:
  selection:
    file.path|endswith: [.php, .phtml, .jsp, .jspx, .cgi]
    file.path|startswith: [/var/www/, /srv/, /usr/share/nginx/, /var/lib/tomcat, /usr/local/apache2/]
  account:
    - User|expand: '%agent_service_accounts%'
    - user.id: 33
  cache:
    file.path|contains: [/cache/, /storage/framework/]
  condition: selection and account and not cache
---
title: Account let into root, or in without a password
name: account-given-admin-rights
description: It joins a group whose members can become root, or loses its password.
author: The agent project
level: medium
tags: [attack.persistence, attack.privilege-escalation, attack.t1098.007, attack.t1078.003]
falsepositives: [Administrators]
logsource: {product: linux, category: process_creation}
detection:
  by_group:
    Image|endswith: [/useradd, /usermod, /gpasswd, /adduser]
    CommandLine|re: '[ ,=](sudo|wheel|admin|root|docker|lxd|disk|shadow)([ ,]|$)'
    process.args|startswith: [-G, -aG, -a, --groups, --add, sudo, wheel]
  by_password:
    Image|endswith: /passwd
    process.args: [-d, --delete]
  condition: 1 of by_*
