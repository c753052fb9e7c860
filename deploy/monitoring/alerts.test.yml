# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a healthy agent raises nothing, despite one failed scrape and one burst of losses
    interval: 1m
    input_series:
      - { series: 'up{job="agent",instance="a"}', values: 1x10 0 1x70 }
      - { series: 'agent_ready{job="agent",instance="a"}', values: 1x80 }
      - { series: 'agent_problems{job="agent",instance="a"}', values: 0x80 }
      - { series: 'agent_uptime_seconds{job="agent",instance="a"}', values: 0+60x10 0+60x70 }
      - { series: 'agent_rules_info{job="agent",instance="a",hash="1"}', values: 1x80 }
      - { series: 'agent_rules_info{job="agent",instance="b",hash="1"}', values: 1x80 }
      - { series: 'agent_events_dropped_total{job="agent",instance="a",event="exec",cause="sink"}', values: 0x10 50x70 }
      - { series: 'agent_sink_up{job="agent",instance="a",sink="stdout"}', values: 1x80 }
      - { series: 'agent_spool_bytes{job="agent",instance="a",sink="kafka://b/t"}', values: 10x80 }
      - { series: 'agent_spool_max_bytes{job="agent",instance="a",sink="kafka://b/t"}', values: 100x80 }
      - { series: 'agent_alerts_total{job="agent",instance="a",level="low"}', values: 0+1x80 }
      - { series: 'agent_policy_violations_total{job="agent",instance="a",policy="web",action="audited"}', values: 0+1x80 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[80m])', eval_time: 80m, exp_samples: [] }

  - name: every alert fires for its cause, on the agent that has it
    interval: 1m
    input_series:
      - { series: 'up{job="agent",instance="down"}', values: 0x80 }
      - { series: 'agent_ready{job="agent",instance="blind"}', values: 0x80 }
      - { series: 'agent_problems{job="agent",instance="blind"}', values: 1x80 }
      - { series: 'agent_ready{job="agent",instance="a"}', values: 1x80 }
      - { series: 'agent_problems{job="agent",instance="a"}', values: 1x80 }
      - { series: 'agent_uptime_seconds{job="agent",instance="a"}', values: 0+60x60 1 60 1 60 1+60x20 }
      - { series: 'agent_rules_info{job="agent",instance="a",hash="1"}', values: 1x80 }
      - { series: 'agent_rules_info{job="agent",instance="b",hash="2"}', values: 1x80 }
      - { series: 'agent_hook_duration_seconds_bucket{job="agent",instance="a",hook="exec",call="reported",le="0.001048576"}', values: 0+90x80 }
      - { series: 'agent_hook_duration_seconds_bucket{job="agent",instance="a",hook="exec",call="reported",le="+Inf"}', values: 0+100x80 }
      - { series: 'agent_hook_duration_seconds_count{job="agent",instance="a",hook="exec",call="reported"}', values: 0+100x80 }
      - { series: 'agent_events_dropped_total{job="agent",instance="a",event="exec",cause="ring_full"}', values: 0+5x80 }
      - { series: 'agent_state_records_dropped_total{job="agent",instance="b"}', values: 0+5x80 }
      - { series: 'agent_sink_alerts_dropped_total{job="agent",instance="a",sink="stdout"}', values: 0x75 1x5 }
      - { series: 'agent_policy_violations_dropped_total{job="agent",instance="b"}', values: 0x75 1x5 }
      - { series: 'agent_sink_up{job="agent",instance="a",sink="stdout"}', values: 0x80 }
      - { series: 'agent_spool_bytes{job="agent",instance="a",sink="kafka://b/t"}', values: 60x80 }
      - { series: 'agent_spool_max_bytes{job="agent",instance="a",sink="kafka://b/t"}', values: 100x80 }
      - { series: 'agent_gate_rescues_total{job="agent",instance="a"}', values: 0x75 1x5 }
      - { series: 'agent_alerts_total{job="agent",instance="a",level="high"}', values: 0x75 1x5 }
      - { series: 'agent_policy_violations_total{job="agent",instance="a",policy="web",action="denied"}', values: 0x75 1x5 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - { labels: '{alertname="AgentDown",instance="down"}', value: 1 }
          - { labels: '{alertname="AgentNotReady",instance="blind"}', value: 1 }
          - { labels: '{alertname="AgentHasProblems",instance="a"}', value: 1 }
          - { labels: '{alertname="AgentRestarting",instance="a"}', value: 1 }
          - { labels: '{alertname="AgentRulesDiffer"}', value: 1 }
          - { labels: '{alertname="AgentHookSlow",instance="a"}', value: 1 }
          - { labels: '{alertname="AgentLosingEvents",instance="a"}', value: 1 }
          - { labels: '{alertname="AgentLosingEvents",instance="b"}', value: 1 }
          - { labels: '{alertname="AgentLostAlerts",instance="a"}', value: 1 }
          - { labels: '{alertname="AgentLostAlerts",instance="b"}', value: 1 }
          - { labels: '{alertname="AgentGateOverrun",instance="a"}', value: 1 }
          - { labels: '{alertname="AgentSinkDown",instance="a"}', value: 1 }
          - { labels: '{alertname="AgentSpoolFilling",instance="a"}', value: 1 }
          - { labels: '{alertname="AgentGraveFinding",instance="a"}', value: 1 }
          - { labels: '{alertname="AgentPolicyDenying",instance="a"}', value: 1 }
