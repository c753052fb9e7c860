# Prometheus alert rules for agents that are scraped as the job `agent`.
groups:
  - name: agent-health
    rules:
      - alert: AgentDown
        expr: up{job="agent"} == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} doesn't answer. Only its pinned policies still hold."

      - alert: AgentNotReady
        expr: agent_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} misses an event or can't hold a policy. Run `agent status`."

      - alert: AgentHasProblems
        expr: agent_problems > 0 and agent_ready == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has a problem, such as a failed reload. Run `agent status`."

      - alert: AgentRestarting
        expr: resets(agent_uptime_seconds[30m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. Read its log."

      - alert: AgentRulesDiffer
        expr: count by (job) (count by (job, hash) (agent_rules_info)) > 1
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "The agents of {{ $labels.job }} run {{ $value }} different sets of rules."

      - alert: AgentHookSlow
        expr: |
          histogram_quantile(0.99, sum without (call) (rate(agent_hook_duration_seconds_bucket[10m]))) > 0.001
          and sum without (call) (rate(agent_hook_duration_seconds_count[10m])) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "On {{ $labels.instance }}, one call of {{ $labels.hook }} in a hundred takes over 1 ms."

  - name: agent-losses
    rules:
      - alert: AgentLosingEvents
        expr: |
          sum without (event, cause) (increase(agent_events_dropped_total[5m])) > 0
          or increase(agent_state_records_dropped_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps losing events. `agent top` shows who makes them."

      - alert: AgentLostAlerts
        expr: |
          sum without (sink) (increase(agent_sink_alerts_dropped_total[10m])) > 0
          or increase(agent_policy_violations_dropped_total[10m]) > 0
          or increase(agent_gate_alerts_dropped_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has lost alerts."

      - alert: AgentGateOverrun
        expr: increase(agent_gate_rescues_total[10m]) > 0 or increase(agent_gate_overflows_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "On {{ $labels.instance }}, files were opened without a scan."

      - alert: AgentSinkDown
        expr: agent_sink_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} can't write to {{ $labels.sink }}."

      - alert: AgentSpoolFilling
        expr: agent_spool_bytes / agent_spool_max_bytes > 0.5
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "On {{ $labels.instance }}, the spool of {{ $labels.sink }} is over half full."

  - name: agent-findings
    rules:
      - alert: AgentGraveFinding
        expr: increase(agent_alerts_total{level=~"high|critical"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} raised {{ $labels.level }} alerts. Its sinks have them."

      - alert: AgentPolicyDenying
        expr: increase(agent_policy_violations_total{action="denied"}[10m]) > 0
        labels: { severity: info }
        annotations:
          summary: "On {{ $labels.instance }}, the policy {{ $labels.policy }} has denied actions."
