title: Password hashes read
name: password-hashes-read
description: They are read by a program that checks no passwords and keeps no accounts.
author: The agent project
level: high
tags: [attack.credential-access, attack.t1003.008]
falsepositives: ['Services that use PAM and aren''t in agent_authenticators']
logsource: {product: linux, category: file_open}
detection:
  selection:
    file.path: [/etc/shadow, /etc/shadow-, /etc/gshadow, /etc/gshadow-, /etc/security/opasswd]
    file.open.access: read
  checks_passwords:
    process.executable|expand: ['%agent_authenticators%', '%agent_account_tools%', '%agent_login_services%', '%agent_init%']
  backup:
    process.parent.script: /etc/cron.daily/passwd
  # A backup or a search of a whole folder, other than a hidden one.
  swept:
    file.swept_from|re: '/([^./][^/]*)?$'
    OriginalFileName|expand: '%agent_sweepers%'
  condition: selection and not swept and not checks_passwords and not backup
---
title: Second name made for a file of passwords
name: password-hashes-linked
description: A hard link lets the file be read or changed by a name that nobody watches.
author: The agent project
level: high
tags: [attack.credential-access, attack.t1003.008]
logsource: {product: linux, category: file_link}
detection:
  selection:
    file.old_path: [/etc/shadow, /etc/gshadow, /etc/passwd, /etc/sudoers]
  tool:
    process.executable|expand: '%agent_account_tools%'
  condition: selection and not tool
---
title: Private SSH key read by another program than SSH
name: ssh-key-copied
description: SSH reads its keys itself.
author: The agent project
level: medium
tags: [attack.credential-access, attack.t1552.004]
falsepositives: [Programs with an SSH library of their own]
logsource: {product: linux, category: file_open}
detection:
  selection:
    file.path: ['*/.ssh/id_*', /etc/ssh/ssh_host_rsa_key, /etc/ssh/ssh_host_ecdsa_key,
      /etc/ssh/ssh_host_ed25519_key]
    file.open.access: read
  public:
    file.path|endswith: .pub
  ssh:
    process.executable|expand: ['%agent_ssh_tools%', '%agent_login_services%']
  # A backup or a search of a whole folder, other than a hidden one.
  swept:
    file.swept_from|re: '/([^./][^/]*)?$'
    OriginalFileName|expand: '%agent_sweepers%'
  condition: selection and not public and not swept and not ssh
---
title: Cloud credentials read by a general tool
name: cloud-credentials-copied
description: Their own clients read these files themselves.
author: The agent project
level: medium
tags: [attack.credential-access, attack.t1552.001]
falsepositives: [Backups]
logsource: {product: linux, category: file_open}
detection:
  selection:
    file.path|endswith: [/.aws/credentials, /.kube/config, /.docker/config.json, /gcloud/credentials.db,
      /gcloud/application_default_credentials.json, /.azure/accessTokens.json, /.azure/msal_token_cache.json,
      /.oci/config, /kubernetes/admin.conf]
    file.open.access: read
  by_tool:
    Image|endswith|expand: ['/%agent_copiers%', '/%agent_shells%']
  by_one_line:
    Image|endswith|expand: '/%agent_interpreters%'
    process.args: [-c, -e, -r]
  by_stranger:
    - Image|startswith|expand: '%agent_temporary_folders%'
    - {Image|endswith|expand: '/%agent_interpreters%', process.args|startswith|expand: '%agent_temporary_folders%'}
  # A backup or a search of a whole folder, other than a hidden one.
  swept:
    file.swept_from|re: '/([^./][^/]*)?$'
    OriginalFileName|expand: '%agent_sweepers%'
  condition: selection and 1 of by_* and not swept
---
title: Kubernetes token read by a general tool
name: service-account-token-copied
description: A pod's token lets anyone act as that pod.
author: The agent project
level: medium
tags: [attack.credential-access, attack.t1528]
falsepositives: [Scripts that call the API server]
logsource: {product: linux, category: file_open}
detection:
  selection:
    file.path|endswith: [/serviceaccount/token, '/serviceaccount/*/token']
    file.open.access: read
  by_tool:
    Image|endswith|expand: ['/%agent_copiers%', '/%agent_shells%']
  by_one_line:
    Image|endswith|expand: '/%agent_interpreters%'
    process.args: [-c, -e, -r]
  by_stranger:
    - Image|startswith|expand: '%agent_temporary_folders%'
    - {Image|endswith|expand: '/%agent_interpreters%', process.args|startswith|expand: '%agent_temporary_folders%'}
  condition: selection and 1 of by_*
---
title: Process's environment read by a general tool
name: environment-of-process-read
description: Services often get their secrets in environment variables.
author: The agent project
level: low
tags: [attack.credential-access, attack.t1003.007]
falsepositives: [Scripts that detect a container]
logsource: {product: linux, category: file_open}
detection:
  selection:
    file.path: /proc/*/environ
  by_tool:
    Image|endswith|expand: ['/%agent_copiers%', '/%agent_shells%']
  by_one_line:
    Image|endswith|expand: '/%agent_interpreters%'
    process.args: [-c, -e, -r]
  by_stranger:
    - Image|startswith|expand: '%agent_temporary_folders%'
    - {Image|endswith|expand: '/%agent_interpreters%', process.args|startswith|expand: '%agent_temporary_folders%'}
  condition: selection and 1 of by_*
---
title: Instance credentials requested from a command line
name: instance-credentials-requested
description: SDKs ask the metadata service for these themselves.
author: The agent project
level: medium
tags: [attack.credential-access, attack.t1552.005]
logsource: {product: linux, category: process_creation}
detection:
  selection:
    Image|endswith: [/curl, /wget]
    CommandLine|contains: [/iam/security-credentials, /service-accounts/default/token, /identity/oauth2/token]
  condition: selection
---
title: Search for private keys
name: search-for-private-keys
description: Files are searched for by the names or the content of keys.
author: The agent project
level: medium
tags: [attack.credential-access, attack.t1552.004]
logsource: {product: linux, category: process_creation}
detection:
  by_content:
    Image|endswith: [/grep, /egrep, /rg]
    process.args|contains: [PRIVATE KEY, aws_secret_access_key, aws_access_key_id]
  by_name:
    Image|endswith: [/find, /locate, /plocate]
    process.args|contains: [id_rsa, id_dsa, id_ecdsa, id_ed25519, .aws, .netrc, .git-credentials, accessTokens.json,
      credentials.db]
  condition: 1 of by_*
---
title: Backup or search takes in the password hashes
name: password-hashes-swept
description: The command names a folder above them, and not the file.
author: The agent project
level: low
tags: [attack.collection, attack.credential-access, attack.t1005, attack.t1003.008]
falsepositives: [Backups of /etc]
logsource: {product: linux, category: file_open}
detection:
  selection:
    file.path: /etc/shadow
    file.open.access: read
    file.swept_from|exists: true
    OriginalFileName|expand: '%agent_sweepers%'
  condition: selection
---
title: Stored passwords read by a general tool
name: stored-passwords-copied
description: Git, database clients, GnuPG and browsers read these files themselves.
author: The agent project
level: medium
tags: [attack.credential-access, attack.t1552.001, attack.t1555.003]
falsepositives: [Backups]
logsource: {product: linux, category: file_open}
detection:
  selection:
    file.path|endswith: [/.git-credentials, /.netrc, /.pgpass, /.my.cnf, /.vault-token, /secring.gpg,
      '/.gnupg/private-keys-v1.d/*', /logins.json, /key4.db, /Login Data]
    file.open.access: read
  by_tool:
    Image|endswith|expand: ['/%agent_copiers%', '/%agent_shells%']
  by_one_line:
    Image|endswith|expand: '/%agent_interpreters%'
    process.args: [-c, -e, -r]
  by_stranger:
    - Image|startswith|expand: '%agent_temporary_folders%'
    - {Image|endswith|expand: '/%agent_interpreters%', process.args|startswith|expand: '%agent_temporary_folders%'}
  own:
    process.executable: [/usr/bin/curl, /usr/bin/wget]
    file.name: .netrc
  # A backup or a search of a whole folder, other than a hidden one.
  swept:
    file.swept_from|re: '/([^./][^/]*)?$'
    OriginalFileName|expand: '%agent_sweepers%'
  condition: selection and 1 of by_* and not swept and not own
---
title: Shell's history read by a general tool
name: history-searched
description: Passwords end up in command lines.
author: The agent project
level: low
tags: [attack.credential-access, attack.t1552.003]
falsepositives: [Users who search their own]
logsource: {product: linux, category: file_open}
detection:
  selection:
    file.name: [.bash_history, .zsh_history, .mysql_history, .psql_history]
    file.open.access: read
    Image|endswith|expand: ['/%agent_copiers%', '/%agent_interpreters%']
  swept:
    file.swept_from|exists: true
  condition: selection and not swept
---
title: Socket opened that sees all traffic
name: packet-socket-opened
description: A sniffer reads other programs' traffic through it, and a backdoor waits there without an open port.
author: The agent project
level: medium
tags: [attack.credential-access, attack.discovery, attack.t1040]
falsepositives: [An administrator's tcpdump, 'Network plugins that aren''t in agent_network_services']
logsource: {product: linux, category: raw_socket}
detection:
  by_packet:
    socket.family: 17
    # SOCK_DGRAM, SOCK_RAW and SOCK_PACKET
    socket.type: [2, 3, 10]
  by_protocol:
    socket.family: [2, 10]
    # TCP and UDP
    socket.protocol: [6, 17]
  network:
    process.executable|expand: '%agent_network_services%'
  condition: 1 of by_* and not network
---
title: Input device read by a general tool
name: keyboard-opened
description: A key logger reads it.
author: The agent project
level: medium
tags: [attack.credential-access, attack.collection, attack.t1056.001]
logsource: {product: linux, category: file_open}
detection:
  selection:
    file.path: /dev/input/event*
  by_tool:
    Image|endswith|expand: ['/%agent_copiers%', '/%agent_shells%']
  by_one_line:
    Image|endswith|expand: '/%agent_interpreters%'
    process.args: [-c, -e, -r]
  by_stranger:
    - Image|startswith|expand: '%agent_temporary_folders%'
    - {Image|endswith|expand: '/%agent_interpreters%', process.args|startswith|expand: '%agent_temporary_folders%'}
  condition: selection and 1 of by_*
---
title: Password given by a program
name: password-offered
description: This alone means nothing.
author: The agent project
level: informational
tags: [attack.credential-access, attack.t1110.001]
logsource: {product: linux, category: process_creation}
detection:
  by_option:
    Image|endswith: /sudo
    CommandLine|re: '^\S+( -\S+)* -[a-zA-Z]*S'
  by_pipe:
    Image|endswith: /su
    user.id|neq: 0
    process.stdin.type: fifo
  by_tool:
    Image|endswith: /sshpass
  condition: 1 of by_*
---
title: Passwords guessed
name: password-guessing
description: Within a minute, one process has sudo, su or sshpass try five passwords.
author: The agent project
level: medium
tags: [attack.credential-access, attack.t1110.001]
falsepositives: [Scripts that pipe a password to sudo]
correlation:
  type: event_count
  rules: [password-offered]
  group-by: [process.parent.entity_id]
  timespan: 1m
  condition: {gte: 5}
