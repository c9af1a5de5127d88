# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a blip is quiet, and an outage pages once for all caches
    interval: 1m
    input_series:
      - series: layercache_redis_up{job="web",instance="a",cache="shop"}
        values: 1 0 1 1 0 0 0 1
      - series: layercache_redis_up{job="web",instance="a",cache="page"}
        values: 1 0 1 1 0 0 0 1
      - series: layercache_redis_up{job="web",instance="b",cache="shop"}
        values: 1+0x7
    alert_rule_test:
      - {alertname: LayercacheRedisUnreachable, eval_time: 1m, exp_alerts: []}
      - alertname: LayercacheRedisUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: web, severity: critical}
            exp_annotations:
              summary: 1 instance(s) of web cannot use Redis
              action: Find the cause in the log line "Redis is down", and watch the database, which takes the reads meanwhile.
      - {alertname: LayercacheRedisUnreachable, eval_time: 7m, exp_alerts: []}

  - name: a short lag and an outage are quiet, and a lasting lag pages once for all caches
    interval: 1m
    input_series:
      - series: layercache_log_behind_seconds{job="web",instance="slow",cache="shop"}
        values: 0.2 9 0.4 0.1 6 20 40 60 0.3
      - series: layercache_log_behind_seconds{job="web",instance="slow",cache="page"}
        values: 0.2 9 0.4 0.1 6 20 40 60 0.3
      - series: layercache_redis_up{job="web",instance="slow",cache="shop"}
        values: 1+0x8
      - series: layercache_log_behind_seconds{job="web",instance="cut off",cache="shop"}
        values: 30+60x8
      - series: layercache_redis_up{job="web",instance="cut off",cache="shop"}
        values: 0+0x8
    alert_rule_test:
      - {alertname: LayercacheBehindTheLog, eval_time: 1m, exp_alerts: []}
      - {alertname: LayercacheBehindTheLog, eval_time: 3m, exp_alerts: []}
      - alertname: LayercacheBehindTheLog
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: web, severity: critical}
            exp_annotations:
              summary: 1 instance(s) of web cannot keep up with the invalidation log
              action: These instances trust L1 only briefly, so the database takes their reads. Look for a starved process, a slow link, or more writes than it can apply.
      - {alertname: LayercacheBehindTheLog, eval_time: 8m, exp_alerts: []}

  - name: a retry that lands is quiet, and a backlog pages
    interval: 1m
    input_series:
      - series: layercache_invalidations_pending{job="web",instance="a",cache="shop"}
        values: 0 4 4 0 7 7 7 7 0
      - series: layercache_invalidations_pending{job="web",instance="a",cache="page"}
        values: 0+0x8
    alert_rule_test:
      - {alertname: LayercacheInvalidationsUndelivered, eval_time: 2m, exp_alerts: []}
      - alertname: LayercacheInvalidationsUndelivered
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: web, cache: shop, severity: critical}
            exp_annotations:
              summary: 7 invalidation(s) of cache shop in web have not reached Redis
              action: Other instances may serve old values. Restore Redis before restarting any instance; if one has restarted, Clear the cache.
      - {alertname: LayercacheInvalidationsUndelivered, eval_time: 8m, exp_alerts: []}

  - name: one burst of shedding is quiet, and steady shedding pages
    interval: 1m
    input_series:
      - series: layercache_loads_total{job="web",instance="a",cache="shop",result="shed"}
        values: 0 50+0x8 100+50x10
      - series: layercache_loads_total{job="web",instance="a",cache="page",result="shed"}
        values: 0+0x20
      - series: layercache_loads_total{job="web",instance="a",cache="page",result="ok"}
        values: 0+600x20
    alert_rule_test:
      - {alertname: LayercacheLoadsShed, eval_time: 2m, exp_alerts: []}
      - alertname: LayercacheLoadsShed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: web, cache: shop, severity: critical}
            exp_annotations:
              summary: Cache shop in web is shedding loads
              action: Reads fail with ErrOverloaded. Look for a slow query or a flood of misses; raise MaxLoads only if the database has room.
      - {alertname: LayercacheLoadsShed, eval_time: 4m, exp_alerts: []}

  - name: absence and 1% errors are quiet, and 20% pages
    interval: 1m
    input_series:
      - series: layercache_loads_total{job="web",instance="a",cache="shop",result="ok"}
        values: 0+480x30
      - series: layercache_loads_total{job="web",instance="a",cache="shop",result="failed"}
        values: 0+0x10 60+60x19
      - series: layercache_loads_total{job="web",instance="a",cache="shop",result="timed_out"}
        values: 0+0x10 60+60x19
      - series: layercache_loads_total{job="web",instance="a",cache="page",result="ok"}
        values: 0+99x30
      - series: layercache_loads_total{job="web",instance="a",cache="page",result="absent"}
        values: 0+99x30
      - series: layercache_loads_total{job="web",instance="a",cache="page",result="failed"}
        values: 0+2x30
    alert_rule_test:
      - {alertname: LayercacheLoaderErrors, eval_time: 10m, exp_alerts: []}
      - alertname: LayercacheLoaderErrors
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: web, cache: shop, severity: critical}
            exp_annotations:
              summary: 20% of loads fail in cache shop of web
              action: Check the database and the errors that reads return. If a missing row is the error, set Options.NotFound.

  - name: a ratio that was always low or a quiet cache does not page, and a fall does
    interval: 1m
    input_series:
      - series: layercache_reads_total{job="web",instance="a",cache="shop",outcome="l1"}
        values: 0+540x120 64860+60x30
      - series: layercache_reads_total{job="web",instance="a",cache="shop",outcome="loaded"}
        values: 0+60x120 7740+540x30
      - series: layercache_reads_total{job="web",instance="a",cache="low",outcome="l2"}
        values: 0+60x150
      - series: layercache_reads_total{job="web",instance="a",cache="low",outcome="loaded"}
        values: 0+540x150
      - series: layercache_reads_total{job="web",instance="a",cache="quiet",outcome="l1"}
        values: 0+6x120 720+0x30
      - series: layercache_reads_total{job="web",instance="a",cache="quiet",outcome="loaded"}
        values: 0+0x120 6+6x30
    alert_rule_test:
      - {alertname: LayercacheHitRatioCollapsed, eval_time: 120m, exp_alerts: []}
      - alertname: LayercacheHitRatioCollapsed
        eval_time: 145m
        exp_alerts:
          - exp_labels: {job: web, cache: shop, severity: critical}
            exp_annotations:
              summary: The hit ratio of cache shop in web has fallen to 10%
              action: Look for a burst of invalidations, evictions in Redis, codec errors, or a flood of new keys that Options.Bloom would stop.
      - {alertname: LayercacheHitRatioCollapsed, eval_time: 128m, exp_alerts: []}

  - name: a spike and one cut-off replica are quiet, and a lag that all replicas see pages
    interval: 1m
    input_series:
      - series: layercache_pgfollow_lag_seconds{job="web",instance="a",database="shop",publication="cache"}
        values: 0.4 15 0.6 0.5 30 90 150 0.5
      - series: layercache_pgfollow_lag_seconds{job="web",instance="cut off",database="shop",publication="cache"}
        values: 60+60x7
    alert_rule_test:
      - {alertname: LayercacheFollowerBehind, eval_time: 1m, exp_alerts: []}
      - {alertname: LayercacheFollowerBehind, eval_time: 3m, exp_alerts: []}
      - alertname: LayercacheFollowerBehind
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: web, database: shop, publication: cache, severity: critical}
            exp_annotations:
              summary: web is 2m 30s behind database shop
              action: 'Cached rows are stale for that long. Find the cause in the log line "pgfollow: cannot follow"; without one, look for a very large transaction or a late synchronous standby.'
      - {alertname: LayercacheFollowerBehind, eval_time: 7m, exp_alerts: []}

  - name: a table that is unfollowed during a migration is quiet, and one that stays so warns
    interval: 1m
    input_series:
      - series: layercache_pgfollow_unfollowed_tables{job="web",instance="a",database="shop",publication="cache"}
        values: 0 1 1 0 2+0x7
      - series: layercache_pgfollow_unfollowed_tables{job="web",instance="b",database="shop",publication="cache"}
        values: 0+0x11
    alert_rule_test:
      - {alertname: LayercacheTableUnfollowed, eval_time: 2m, exp_alerts: []}
      - alertname: LayercacheTableUnfollowed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: web, database: shop, publication: cache, severity: warning}
            exp_annotations:
              summary: web cannot follow 2 table(s) of shop
              action: 'Little from these tables stays cached. Run the SQL in the log line "pgfollow: cannot follow".'
