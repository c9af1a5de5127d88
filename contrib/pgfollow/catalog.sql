-- Describes the publication $1, its tables, and the tables named in $2, as the JSON of a catalog.
-- It locks no table, so a migration does not hold it up.
WITH RECURSIVE
asked AS (
  -- A name is first taken as it is spelled, and then as SQL would read it.
  SELECT name, coalesce(
    to_regclass(quote_ident(name)),
    CASE WHEN name ~ '^("[^"]+"|[\w$]+)(\.("[^"]+"|[\w$]+))?$' THEN to_regclass(name) END)::oid AS root
  FROM unnest($2::text[]) name
),
published AS (
  SELECT r.oid, r.prrelid AS root, coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL AS filtered
  FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
  WHERE p.pubname = $1
),
roots AS (
  SELECT root FROM asked WHERE root IS NOT NULL UNION SELECT root FROM published
),
tree AS (
  SELECT root, root AS member FROM roots
  UNION
  SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = member
),
members AS (
  SELECT root,
    string_agg(c.oid || ':' || c.xmin, ',' ORDER BY c.oid) AS versions,
    json_agg(json_build_object(
      'ID', c.oid::int8,
      'SQL', format('%I.%I', n.nspname, c.relname),
      'Logged', c.relkind = 'r' AND c.relpersistence = 'p',
      'Full', c.relreplident = 'f',
      'Virtual', EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND c.relreplident = 'f' AND attgenerated = 'v'),
      'Identity', (
        SELECT json_agg(attname)
        FROM pg_index i JOIN pg_attribute ON attrelid = c.oid AND attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
        WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
          AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END)
    ) ORDER BY c.oid) FILTER (WHERE c.relkind <> 'p') AS leaves
  FROM tree JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = c.relnamespace
  GROUP BY root
),
columns AS (
  SELECT root,
    string_agg(concat_ws(':', a.xmin, k.indexrelid,
      (SELECT string_agg(xmin::text, ':' ORDER BY oid) FROM pg_enum WHERE enumtypid = base.oid)), ',' ORDER BY attnum) AS versions,
    json_agg(json_build_object(
      'Name', attname,
      'Key', k.indexrelid IS NOT NULL,
      'Generated', attgenerated <> '',
      'Comparable', coalesce(collisdeterministic, true) AND (base.typtype = 'e' OR
        base.oid = ANY ('{int2,int4,int8,numeric,bool,uuid,text,varchar,bpchar,bytea}'::regtype[]))
    ) ORDER BY attnum) FILTER (WHERE NOT attisdropped) AS list
  FROM roots
  JOIN pg_attribute a ON attrelid = root AND attnum > 0
  LEFT JOIN pg_type own ON own.oid = atttypid
  LEFT JOIN pg_type base ON base.oid = CASE own.typtype WHEN 'd' THEN own.typbasetype ELSE own.oid END
  LEFT JOIN pg_collation co ON co.oid = attcollation
  LEFT JOIN pg_index k ON k.indrelid = root AND k.indisprimary AND attnum = ANY (k.indkey[0:k.indnkeyatts - 1])
  GROUP BY root
)
SELECT json_build_object(
  'Exists', p.oid IS NOT NULL,
  'Partial', NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate) OR pubviaroot OR to_jsonb(p) ->> 'pubgencols' = 'n',
  'Version', current_setting('server_version_num')::int / 10000,
  'Tables', (
    SELECT json_agg(json_build_object(
      'Name', c.relname,
      'SQL', format('%I.%I', n.nspname, c.relname),
      'AskedAs', (SELECT json_agg(name) FROM asked WHERE asked.root = c.oid),
      'Published', published.oid IS NOT NULL,
      'Filtered', published.filtered,
      'Partitioned', c.relkind = 'p',
      'Leaves', members.leaves,
      'Columns', columns.list,
      -- A catalog row's xmin changes with every change to it, even one that is later undone. The
      -- archiver's statistics are reset by a crash, which may undo commits that readers had seen.
      'Shape', concat_ws('/', members.versions, columns.versions, published.oid, p.xmin,
        (SELECT extract(epoch FROM stats_reset) FROM pg_stat_archiver))
    ) ORDER BY c.oid)
    FROM members
    JOIN pg_class c ON c.oid = members.root
    JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN columns USING (root)
    LEFT JOIN published USING (root)))
FROM (SELECT) always LEFT JOIN pg_publication p ON pubname = $1
