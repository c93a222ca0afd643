# Example Prometheus rules. docs/operations.md says what each alert means and what to do.
#
# A gauge is absent while no gateway answers, or while the database that it comes from is down. Rules on such
# a gauge take its last value, as last_over_time(…[1d:1m]), so that an outage neither resolves an alert nor
# restarts its `for`.
groups:
  - name: icebin
    rules:
      - alert: IcebinGatewaysDown
        expr: absent(icebin_ledger_up)
        for: 2m
        labels: {severity: page}
        annotations: {summary: "No gateway answers a scrape, so the other alerts are out of date."}
      - alert: IcebinLedgerDown
        expr: min(icebin_ledger_up) == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "A gateway cannot write to the ledger, so drops and creates fail."}
      - alert: IcebinRequestsFailing
        expr: >
          sum(rate(icebin_request_duration_seconds_count{status=~"5.."}[5m]))
          / sum(rate(icebin_request_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations: {summary: "More than 5% of requests fail."}
      - alert: IcebinNoSweeps
        expr: last_over_time(min(icebin_last_sweep_age_seconds)[1d:1m]) > 300
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "No worker is sweeping, so nothing is purged or reconciled."}
      - alert: IcebinIntentUnsettled
        expr: last_over_time(max(icebin_oldest_intent_seconds)[1d:1m]) > 600
        labels: {severity: ticket}
        annotations: {summary: "The outcome of a drop or restore has been unknown for ten minutes."}
      - alert: IcebinPurgeStuck
        expr: last_over_time(max(icebin_jobs{state=~"blocked|failed"})[1d:1m]) > 0
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "A purge needs a person."}
      - alert: IcebinPurgeOverdue
        expr: last_over_time(max(icebin_oldest_overdue_purge_seconds)[1d:1m]) > 21600
        labels: {severity: ticket}
        annotations: {summary: "A purge has been due for six hours."}
      - alert: IcebinErasureOverdue
        expr: last_over_time(max(icebin_overdue_erasures)[1d:1m]) > 0
        labels: {severity: ticket}
        annotations: {summary: "Files have outlived a policy's erase-within."}
      - alert: IcebinPaused
        expr: last_over_time(max(icebin_paused)[1d:1m]) == 1
        for: 1d
        labels: {severity: ticket}
        annotations: {summary: "Purging has been paused for a day."}
      - alert: IcebinScanOverdue
        expr: last_over_time(max(icebin_index_scan_overdue)[1d:1m]) == 1
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "No scan of the catalog has ended for too long, so purges have to wait for one."}
      - alert: IcebinTablesUnreadable
        expr: last_over_time(max(icebin_index_problems{effect="blocking"})[1d:1m]) > 0
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "A table cannot be read or a namespace listed, which can block purges."}
      - alert: IcebinTablesUnreachable
        expr: last_over_time(max(icebin_index_problems{effect="passing"})[1d:1m]) > 0
        for: 2h
        labels: {severity: ticket}
        annotations: {summary: "Reads of tables or namespaces have been failing for two hours, so purges wait."}
      - alert: IcebinBypassed
        expr: last_over_time(max(icebin_index_bypassed)[1d:1m]) == 1
        labels: {severity: ticket}
        annotations: {summary: "In the last week, a table has changed without going through Icebin."}
      - alert: IcebinEventStoreDown
        expr: min(icebin_event_store_up) == 0
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "A gateway cannot write to the event store, so its buffer grows."}
      - alert: IcebinEventsLost
        expr: sum(increase(icebin_events_lost_total[15m])) > 0
        labels: {severity: ticket}
        annotations: {summary: "Some changes are missing from the events feed."}
      - alert: IcebinWebhookStuck
        # The gauge forgets a webhook that is no longer tried, so the alert holds itself while no worker runs.
        expr: >
          last_over_time(max(icebin_oldest_refused_event_seconds)[1d:1m]) > 900
          or (max(ALERTS{alertname="IcebinWebhookStuck"}) and min(icebin_last_sweep_age_seconds) > 300)
        labels: {severity: ticket}
        annotations: {summary: "A webhook's receiver has refused an event for 15 minutes."}
