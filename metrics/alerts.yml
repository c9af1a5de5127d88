groups:
  - name: layercache
    rules:
      - record: job_cache:layercache_reads:rate5m
        expr: sum by (job, cache) (rate(layercache_reads_total[5m]))

      # A quiet cache has no ratio, since a few misses would swing it.
      - record: job_cache:layercache_hits_per_read:ratio_rate5m
        expr: |
          sum by (job, cache) (rate(layercache_reads_total{outcome!~"loaded|missed|failed"}[5m]))
          / (job_cache:layercache_reads:rate5m >= 1)

      # Caches share their store, so this pages once per job.
      - alert: LayercacheRedisUnreachable
        expr: count by (job) (min by (job, instance) (layercache_redis_up) == 0)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} instance(s) of {{ $labels.job }} cannot use Redis"
          action: Find the cause in the log line "Redis is down", and watch the database, which takes the reads meanwhile.

      # A healthy instance stays under a quarter of MaxLag, so raise the 5 s if MaxLag is above
      # 10 s. An instance that cannot use Redis at all is left to the alert above.
      - alert: LayercacheBehindTheLog
        expr: |
          count by (job) (
            max by (job, instance) (layercache_log_behind_seconds) > 5
            and min by (job, instance) (layercache_redis_up) == 1
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} instance(s) of {{ $labels.job }} cannot keep up with the invalidation log"
          action: These instances trust L1 only briefly, so the database takes their reads. Look for a starved process, a slow link, or more writes than it can apply.

      - alert: LayercacheInvalidationsUndelivered
        expr: sum by (job, cache) (layercache_invalidations_pending) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} invalidation(s) of cache {{ $labels.cache }} in {{ $labels.job }} have not reached Redis"
          action: Other instances may serve old values. Restore Redis before restarting any instance; if one has restarted, Clear the cache.

      - alert: LayercacheLoadsShed
        expr: sum by (job, cache) (rate(layercache_loads_total{result="shed"}[2m])) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Cache {{ $labels.cache }} in {{ $labels.job }} is shedding loads
          action: Reads fail with ErrOverloaded. Look for a slow query or a flood of misses; raise MaxLoads only if the database has room.

      - alert: LayercacheLoaderErrors
        expr: |
          sum by (job, cache) (rate(layercache_loads_total{result=~"failed|timed_out"}[2m]))
          / sum by (job, cache) (rate(layercache_loads_total{result!="shed"}[2m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of loads fail in cache {{ $labels.cache }} of {{ $labels.job }}"
          action: Check the database and the errors that reads return. If a missing row is the error, set Options.NotFound.

      # These two need contrib/pgfollow. One replica that sees the slot caught up proves that it is.
      - alert: LayercacheFollowerBehind
        expr: min by (job, database, publication) (layercache_pgfollow_lag_seconds) > 10
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} is {{ $value | humanizeDuration }} behind database {{ $labels.database }}"
          action: 'Cached rows are stale for that long. Find the cause in the log line "pgfollow: cannot follow"; without one, look for a very large transaction or a late synchronous standby.'

      - alert: LayercacheTableUnfollowed
        expr: max by (job, database, publication) (layercache_pgfollow_unfollowed_tables) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} cannot follow {{ $value }} table(s) of {{ $labels.database }}"
          action: 'Little from these tables stays cached. Run the SQL in the log line "pgfollow: cannot follow".'

      # Caches differ in what is normal, so each is compared with its own last day.
      - alert: LayercacheHitRatioCollapsed
        expr: |
          job_cache:layercache_hits_per_read:ratio_rate5m
          < 0.5 * avg_over_time(job_cache:layercache_hits_per_read:ratio_rate5m[1d])
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The hit ratio of cache {{ $labels.cache }} in {{ $labels.job }} has fallen to {{ $value | humanizePercentage }}
          action: Look for a burst of invalidations, evictions in Redis, codec errors, or a flood of new keys that Options.Bloom would stop.
