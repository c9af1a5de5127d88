-- A partition, or a table that inherits or is inherited from, shares rows with another, as a view does.
SELECT f.kind, n.nspname::text, c.relname::text, '', ''
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (VALUES
	('table', true),
	('view', c.relkind NOT IN ('r', 'p') OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid OR inhparent = c.oid AND c.relkind = 'r')),
	('policy', c.relrowsecurity),
	('trigger', c.relhasrules AND c.relkind IN ('r', 'p'))
) f(kind, holds)
WHERE f.holds AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)';

SELECT DISTINCT f.kind, n.nspname::text, c.relname::text, f.col::text, f.detail::text
FROM (
	SELECT 'key', i.indrelid, a.attname, CASE
		WHEN a.attgenerated <> '' OR NOT coalesce(l.collisdeterministic, true) THEN ''
		WHEN t.typname IN ('int2', 'int4', 'int8') THEN 'integer'
		WHEN t.typname IN ('text', 'varchar', 'bpchar', 'citext', 'uuid') THEN 'text'
		ELSE '' END::name
	FROM pg_index i
	JOIN pg_constraint k ON k.conindid = i.indexrelid AND k.contype = 'p'
	JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY (k.conkey)
	JOIN pg_type t ON t.oid = a.atttypid
	LEFT JOIN pg_collation l ON l.oid = a.attcollation
UNION ALL
	SELECT 'unique', indrelid, '', '' FROM pg_index WHERE indisunique AND NOT indisprimary
UNION ALL
	SELECT 'trigger', coalesce(pg_partition_root(tgrelid), tgrelid), '', '' FROM pg_trigger WHERE NOT tgisinternal
UNION ALL
	SELECT 'cascade', k.confrelid, e.col, child.relname
	FROM pg_constraint k
	JOIN pg_class child ON child.oid = coalesce(pg_partition_root(k.conrelid), k.conrelid)
	JOIN pg_attribute a ON a.attrelid = k.confrelid AND a.attnum = ANY (k.confkey),
	LATERAL (VALUES (''::name, k.confdeltype), (a.attname, k.confupdtype)) e(col, action)
	WHERE k.contype = 'f' AND e.action IN ('c', 'n', 'd')
) f(kind, rel, col, detail)
JOIN pg_class c ON c.oid = f.rel JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname !~ '^(pg_|information_schema$)';

-- Functions in C come with extensions, such as uuid_generate_v4, and are taken to touch no table.
SELECT 'function', '', p.proname::text, '', CASE p.provolatile WHEN 'v' THEN 'writes' ELSE 'reads' END
FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace JOIN pg_language l ON l.oid = p.prolang
WHERE p.provolatile <> 'i' AND p.prokind = 'f' AND p.prorettype <> 'trigger'::regtype AND l.lanname NOT IN ('c', 'internal')
	AND n.nspname !~ '^(pg_|information_schema$)';
