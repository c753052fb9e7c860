# An application, and an agent that sees and holds only the services under one cgroup.
#
#     docker compose up
#     docker compose down && docker compose run --rm agent unload   # the policy outlasts the agent
name: shop
services:
  agent:
    image: localhost/agent:0.1.0
    command: [run, "--scope=cgroup:/shop.slice", --policy=/etc/agent/policy.yml, --hash=none]
    cgroup_parent: shop.slice  # With Docker's cgroupfs driver, write /shop.slice here and below.
    pid: host  # To name the processes that are running when the agent restarts.
    network_mode: none
    read_only: true
    cap_drop: [ALL]
    cap_add:  # Docker before version 23 knows neither, and needs SYS_ADMIN in their place.
      - BPF      # To create maps and load programs.
      - PERFMON  # For programs that trace, or that run as an LSM.
    security_opt:
      - no-new-privileges=true
      - apparmor=unconfined  # The default forbids pinning in /sys/fs/bpf.
    tmpfs: [/run/agent]
    volumes:
      - ./policy.yml:/etc/agent/policy.yml:ro
      - /sys/fs/bpf:/sys/fs/bpf
      - /var/lib/docker/containers:/var/lib/docker/containers:ro  # Names and images.
    healthcheck:
      test: [CMD, agent, status]
      interval: 10s
      timeout: 15s
      start_period: 5m
    restart: unless-stopped

  app:
    image: nginx
    cgroup_parent: shop.slice
    depends_on:
      agent: {condition: service_healthy}
