title: Password hashes read
name: password-hashes-read
description: They are read by a general tool, or by a program that isn't part of the system.
author: The agent project
level: high
tags: [attack.credential-access, attack.t1003.008]
falsepositives: [Backups of /etc]
logsource: {product: linux, category: file_open}
detection:
  selection:
    file.path: [/etc/shadow, /etc/shadow-, /etc/gshadow, /etc/gshadow-]
    file.open.access: read
  general_tool:
    Image|endswith|expand: ['/%agent_copiers%', '/%agent_shells%', '/%agent_interpreters%']
  of_the_system:
    process.executable|startswith: [/usr/, /bin/, /sbin/, /lib/, /opt/, /snap/]
  backup:
    process.parent.script: /etc/cron.daily/passwd
  installing:
    - Image|expand: ['%agent_package_managers%', '%agent_image_tools%']
    - ParentImage|expand: '%agent_package_managers%'
    - process.ancestors.executable|expand: '%agent_package_managers%'
  condition: selection and (general_tool or not of_the_system) and not backup and not installing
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
  installing:
    - Image|expand: ['%agent_package_managers%', '%agent_image_tools%']
    - ParentImage|expand: '%agent_package_managers%'
    - process.ancestors.executable|expand: '%agent_package_managers%'
  condition: selection and not tool and not installing
---
title: Private SSH key read by a general tool
name: ssh-key-copied
description: SSH reads its keys itself.
author: The agent project
level: medium
tags: [attack.credential-access, attack.t1552.004]
falsepositives: [Backups]
logsource: {product: linux, category: file_open}
detection:
  selection:
    file.path: ['*/.ssh/id_*', /etc/ssh/ssh_host_rsa_key, /etc/ssh/ssh_host_ecdsa_key,
      /etc/ssh/ssh_host_ed25519_key]
    file.open.access: read
    Image|endswith|expand: ['/%agent_copiers%', '/%agent_shells%']
  public:
    file.path|endswith: .pub
  condition: selection and not public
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
    file.path|endswith: [/.aws/credentials, /.kube/config, /.docker/config.json, /gcloud/credentials.db]
    file.open.access: read
    Image|endswith|expand: '/%agent_copiers%'
  condition: selection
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
    Image|endswith|expand: ['/%agent_copiers%', '/%agent_shells%']
  condition: selection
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
    Image|endswith|expand: '/%agent_copiers%'
  condition: selection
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
    process.args|contains: PRIVATE KEY
  by_name:
    Image|endswith: [/find, /locate, /plocate]
    process.args|contains: [id_rsa, id_ecdsa, id_ed25519]
  installing:
    - Image|expand: ['%agent_package_managers%', '%agent_image_tools%']
    - ParentImage|expand: '%agent_package_managers%'
    - process.ancestors.executable|expand: '%agent_package_managers%'
  condition: 1 of by_* and not installing
